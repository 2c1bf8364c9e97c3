"""Private. The algorithms that RLlib lacks, each from its paper, on the fast path's parts."""
