"""Experience that does not come from Ray's env runners: rollout workers and logged data."""
