"""From text to the rows of a vocabulary."""
