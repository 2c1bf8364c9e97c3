"""Runs the trials with Tune, watches them, and reports their progress."""
