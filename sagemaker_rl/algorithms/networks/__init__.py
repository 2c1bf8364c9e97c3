"""The networks, their heads and their action distributions."""
