"""Sweeps that learn from their trials: schedulers, search algorithms and populations."""
