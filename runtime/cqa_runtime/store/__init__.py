"""The model folder: its typed parts, its history, erasure and migrations."""
