"""`run: "auto"`: chooses an algorithm and its settings from the env and the budget."""
