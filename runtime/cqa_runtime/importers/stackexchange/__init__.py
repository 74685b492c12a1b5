"""Stack Exchange dumps, and its posts as CSV."""
