"""A lane observes and acts. This much of lanes needs only NumPy, so rollout workers share it."""
