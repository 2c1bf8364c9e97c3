"""Private. One file for each algorithm, and the parts that they are built from."""

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before RLlib is imported)
