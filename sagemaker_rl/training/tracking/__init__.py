"""Experiment trackers: MLflow, and Tune's logger callbacks. None of them may stop training."""
