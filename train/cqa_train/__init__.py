"""Fits and back-tests models."""
