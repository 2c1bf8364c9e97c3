"""Turns the bytes of a file or a request into text."""

from __future__ import annotations

import math
from collections.abc import Sequence

import charset_normalizer

UNICODE = ("utf_16", "utf_8")
"""UTF-16 is known by its byte order mark."""
UNICODE_OR_WINDOWS = (*UNICODE, "cp1252")
_UTF_8 = "utf_8_sig"
"""Drops a byte order mark, if there is one."""
_DOS_END_OF_FILE = "\x1a"


def encoding_of(content: bytes, encodings: Sequence[str] = UNICODE) -> str:
    """The first of the encodings that fits, or else UTF-8, whose decoder will say what is wrong."""
    # The library's threshold and ranking are made for prose. The one refuses `5 € ± 2°`, and the
    # other takes some short UTF-8 for Windows-1252.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    fitting = {name for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in encodings if name in fitting), "utf_8")
    return _UTF_8 if encoding == "utf_8" else encoding


def decode_text(content: bytes, encodings: Sequence[str] = UNICODE) -> str:
    """Raises `UnicodeDecodeError` if the content is in none of the encodings."""
    return content.decode(encoding_of(content, encodings)).removesuffix(_DOS_END_OF_FILE)
