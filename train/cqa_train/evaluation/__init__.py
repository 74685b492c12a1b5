"""Back-tests on a community's own history."""
