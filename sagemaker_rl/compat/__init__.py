"""Private. Lets scripts from the years of Ray 0.6 to 1.6 run unchanged.

Nothing here acts until one of our entry points calls `activation.activate`.
"""
