"""Private.

The `sagemaker-rl` command. Each command imports its work late, so that `--help` is quick.
"""
