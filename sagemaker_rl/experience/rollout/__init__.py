"""Private.

Rollout workers, and what passes between them and the trainer. docs/workers.md describes the
formats.
"""
