"""Word, graph and document vectors that networks start from."""
