"""Runs at the start of the commands that tests start, of which there are many hundreds.

A third of a short process's time would go to searches for garbage among the objects of torch and
Ray, as it imports them and as it ends. Here garbage only lasts longer, which hides no leak.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
