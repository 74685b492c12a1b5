"""Re-ranks a shortlist on the host, with a small network over counted features."""
