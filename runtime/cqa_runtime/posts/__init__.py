"""A thread, its dates, how exports merge, and who a person is."""
