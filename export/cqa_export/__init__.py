"""Turns a run into a model folder."""
