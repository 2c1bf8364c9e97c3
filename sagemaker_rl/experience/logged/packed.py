"""Reads the arrays that RLlib packs into text: a pickle, compressed with LZ4, in Base64.

Nothing is unpickled. We list the pickle's instructions, and take an array's type, shape and bytes
from their arguments.
"""

from __future__ import annotations

import base64
import pickletools
import re

import lz4.frame
import numpy as np

from sagemaker_rl.model.spaces import Array

PREFIX = "BCJNG"
"""How an LZ4 frame begins in Base64."""
MAX_BYTES = 2**30
_DTYPE = re.compile(r"[fiub][1248]")
_BOOKKEEPING = ("PROTO", "FRAME", "MEMOIZE", "BINPUT", "LONG_BINPUT")


def unpacked(text: str) -> Array:
    """Raises ValueError for anything but one array of numbers."""
    try:
        decompressor = lz4.frame.LZ4FrameDecompressor()
        content = decompressor.decompress(base64.b64decode(text), max_length=MAX_BYTES)
        return _array_in(content)
    except (RuntimeError, IndexError, TypeError, StopIteration) as error:
        raise ValueError(str(error)) from None


def _array_in(content: bytes) -> Array:
    listed = [
        (code.name, argument)
        for code, argument, _ in pickletools.genops(content)
        if code.name not in _BOOKKEEPING
    ]
    codes = [code for code, _ in listed]
    arguments: list[object] = [argument for _, argument in listed]
    words = [argument for argument in arguments if isinstance(argument, str)]
    (dtype,) = filter(_DTYPE.fullmatch, words)
    buffers = [index for index, own in enumerate(arguments) if isinstance(own, bytes | bytearray)]
    if not words[0].startswith("numpy") or "K" in words:
        raise ValueError("no plain array")
    if "_frombuffer" in words:
        # _frombuffer(bytes, dtype, shape, order)
        shape_from = codes.index("BUILD")
        is_by_column = "F" in words
    else:
        # _reconstruct(...), and then the state (version, shape, dtype, is_fortran, bytes)
        shape_from = codes.index("REDUCE") + 3
        is_by_column = codes[buffers[-1] - 1] == "NEWTRUE"
    shape_to = next(at for at in range(shape_from, len(codes)) if "TUPLE" in codes[at])
    shape = [size for size in arguments[shape_from:shape_to] if isinstance(size, int)]
    values = np.frombuffer(listed[buffers[-1]][1] or b"", (">" if ">" in words else "<") + dtype)
    return values.reshape(shape, order="F" if is_by_column else "C")
