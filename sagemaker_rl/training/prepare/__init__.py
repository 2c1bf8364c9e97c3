"""From the script's experiment to checked trials, before Ray starts."""
