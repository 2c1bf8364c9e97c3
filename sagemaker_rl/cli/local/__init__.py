"""Private. Local mode, in which a folder plays the part of /opt/ml."""
