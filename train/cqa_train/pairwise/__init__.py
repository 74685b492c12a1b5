"""What the methods that learn from pairs of answers share."""
