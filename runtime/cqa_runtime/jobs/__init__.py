"""Whole jobs over files: scoring, on one machine or Ray, and updating."""
