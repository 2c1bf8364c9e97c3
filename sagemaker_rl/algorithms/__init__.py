"""Private. Our plug-ins for RLlib. Checkpoints name these classes, so their import paths must keep working."""

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before RLlib is imported)
