"""Lets a job go on, and save, after its terminal or the reader of its pipe has gone."""

from __future__ import annotations

import errno
import functools
import os
import sys
from collections.abc import Callable
from typing import TextIO


def tolerate() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        # On the stream itself and not on a wrapper, since logging handlers hold it already.
        if getattr(stream.flush, "func", None) is not _discarding_if_closed:
            for name in ("write", "flush"):
                method = functools.partial(_discarding_if_closed, stream, getattr(stream, name))
                setattr(stream, name, method)


def _discarding_if_closed(
    stream: TextIO, method: Callable[..., int | None], *text: str
) -> int | None:
    try:
        return method(*text)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
    # Native code and later child processes write to the descriptor too.
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
    return method(*text)
