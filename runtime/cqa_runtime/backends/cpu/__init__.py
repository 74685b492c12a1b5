"""The tuned CPU back end, in Numba."""
