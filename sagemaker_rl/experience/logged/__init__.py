"""Logged experience: recording it, reading it, and estimating a policy's value from it.

Needs neither Ray nor torch.
"""
