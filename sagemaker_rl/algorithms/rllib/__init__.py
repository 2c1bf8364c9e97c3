"""What plugs our algorithms, env checks and corrections into RLlib."""
