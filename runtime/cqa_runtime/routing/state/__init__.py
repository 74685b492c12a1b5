"""The default router's user state: a pure function of the stored history and a date."""
