"""The parts of the default router's training."""
