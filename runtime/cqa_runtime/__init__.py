"""Finds the right people to answer a question. This package needs no torch."""
