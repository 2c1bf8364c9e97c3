"""Gradients of fully connected networks in NumPy, which is faster than torch when they
are small.
"""
