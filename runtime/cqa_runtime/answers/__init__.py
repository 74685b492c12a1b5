"""Ranking a thread's answers."""
