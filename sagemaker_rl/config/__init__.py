"""Private. Pure functions from a script's dictionary and the hyperparameters to a Plan."""
