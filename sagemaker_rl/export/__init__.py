"""Private. Turns a checkpoint into serving models, and proves that they act as it does."""

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before RLlib is imported)
