"""Two defaults of a Python process that cost a training job seconds."""

from __future__ import annotations

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_USUAL_THRESHOLDS = gc.get_threshold()


def before_imports() -> None:
    """Importing torch and RLlib makes millions of lasting objects, which the collector would search
    many times.
    """
    gc.set_threshold(1_000_000)


def after_imports() -> None:
    if gc.get_threshold() != _USUAL_THRESHOLDS:
        gc.freeze()
        gc.set_threshold(*_USUAL_THRESHOLDS)


def keep_freed_memory() -> None:
    """glibc hands each update's large tensors back to the kernel, and the next update faults them
    in page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
