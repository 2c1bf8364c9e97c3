"""Private. The fast path: RLlib's algorithms, with arrays in place of its episodes and
connectors.
"""
