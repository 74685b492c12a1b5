"""Turns the exports that communities have into a threads file. One module reads each source."""
