"""Private. Steps of play: as a batch, as logged files, and as messages from rollout workers."""
