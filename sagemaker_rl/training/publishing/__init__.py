"""From a checkpoint to a validated model folder."""
