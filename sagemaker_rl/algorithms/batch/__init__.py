"""Batch RL: algorithms that learn from logged data, on the fast path's parts."""
