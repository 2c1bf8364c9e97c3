"""Private. Recognises secrets, hides them, and reads those that are named by
environment variables.
"""
