"""The commands that need no torch. Each is a thin layer over a public call."""
