"""From a batch of questions to their experts."""
