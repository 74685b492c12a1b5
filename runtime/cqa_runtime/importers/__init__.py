"""Turns the exports that communities have into threads. Each source has a module or a folder."""
