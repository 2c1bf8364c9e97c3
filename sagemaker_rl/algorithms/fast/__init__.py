"""Private. The fast path: RLlib's algorithms and networks, with arrays in place of its episodes and connectors."""
