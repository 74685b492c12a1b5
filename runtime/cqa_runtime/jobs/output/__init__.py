"""Results in each form that a user can ask for."""
