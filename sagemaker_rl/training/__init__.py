"""Private. Runs a plan with Ray Tune: checks, checkpoints, resuming, the watchdog and
publishing.
"""

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before RLlib is imported)
