"""Remembers the secrets that this process has met, and hides them in the text that leaves it."""

from __future__ import annotations

import ast
import base64
import contextlib
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO
from urllib.parse import quote, quote_plus, unquote

from sagemaker_rl.job.secrecy import descriptors
from sagemaker_rl.job.secrecy.keys import Keys, entries, is_secret, looks_random
from sagemaker_rl.job.secrecy.patterns import Span, secret_spans
from sagemaker_rl.job.secrecy.syntax import (
    AUTH_SCHEME,
    FILLER,
    HIDDEN,
    REFERENCE,
    holds_nothing,
    masked,
)

_SHORTEST = 4
"""Anything shorter occurs by chance, and hiding it everywhere would give it away."""
_SHORTEST_DISTINCTIVE = 8
_LONGEST_WORD = 11
_SHORTEST_REMNANT = 6
_ELLIPSIS = re.compile(r"\.{3,}")
_NOT_SECRETS = ("true", "false", "none", "null")
_PART = re.compile(r"""(?<![^\s;&=:,"'])[^\s;&=:,"']{8,}+(?!=[^=;\s])""")
_COUNTERS = ("_total: ", "_iteration: ", "_trained: ")
_WITHIN_A_WORD = re.compile(r"\w\w|\d\.\d")

_known: set[str] = set()


def learn(value: Any, keys: Keys = ()) -> None:
    """Remembers the secrets in settings, and the values of the variables that they name."""
    if hasattr(value, "domain_str"):  # One of Tune's search spaces.
        value = getattr(value, "categories", value)
    if isinstance(value, Mapping | list | tuple | set):
        for own_keys, item in entries(keys, list(value) if isinstance(value, set) else value):
            learn(item, own_keys)
    elif isinstance(value, str):
        _learn_text(value, keys)
    elif isinstance(value, bytes | int) and is_secret(keys, value):
        remember(value.decode(errors="replace") if isinstance(value, bytes) else str(value))


def _learn_text(text: str, keys: Keys) -> None:
    for reference in REFERENCE.finditer(text):
        if not reference["escape"]:
            remember(os.environ.get(reference["name"], ""))
    # A hyperparameter may still be encoded.
    if (decoded := _decoded(text)) is not None:
        learn(decoded, keys)
    elif is_secret(keys, text):
        _remember_with_parts(text)
    else:
        for start, end in secret_spans(masked(text)):
            _remember_with_parts(text[start:end])


def _decoded(text: str) -> Any:
    if not text.startswith(("{", "[", "(", '"', "'")):
        return None
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            with warnings.catch_warnings(action="ignore"):
                value = parse(text)
            return value if isinstance(value, dict | list | tuple | str) else None
    return None


def _remember_with_parts(secret: str) -> None:
    """Also remembers the secret's parts, such as each cookie of several."""
    remember(secret)
    if "&" in secret:  # Most of a signed query's parameters are no secrets.
        return
    for part in _PART.findall(masked(secret)):
        if not _is_word(part) and FILLER not in part:
            remember(part)


def remember(secret: str) -> None:
    """Hides `secret` from now on, and the parts of it that an error may quote alone.

    Those are a header's token, a URL's password or one line of a key, for example.
    """
    if secret in _known or holds_nothing(secret):
        return
    parts = {
        secret,
        secret.strip(),
        re.sub(rf"\A{AUTH_SCHEME}", "", secret),
        *REFERENCE.sub("\0", secret).split("\0"),
    }
    parts |= {secret[start:end] for start, end in secret_spans(masked(secret))}
    lines = map(str.strip, secret.splitlines())
    parts |= {line for line in lines if len(line) >= _SHORTEST_DISTINCTIVE}
    parts |= set(filter(looks_random, _PART.findall(secret)))
    for part in parts | set(map(unquote, parts)):
        if len(part.strip()) >= _SHORTEST and part.lower() not in _NOT_SECRETS:
            hide(_spellings(part))


def hide(spellings: Iterable[str]) -> None:
    if new := set(spellings) - _known:
        _known.update(new)
        descriptors.tell(new)


def before_unfinished_secret(text: str) -> str:
    """`text` without an end that the next text could make into a secret."""
    end = len(text)
    for secret in _known:
        start = max(0, len(text) - len(secret) + 1)
        while 0 <= (start := text.find(secret[0], start)) < end:
            if secret.startswith(text[start:]):
                end = start
            start += 1
    # A secret that is whole may end as another begins.
    cut = [start for start, stop in _known_spans(text, short_words=True) if start < end < stop]
    return text[: min(cut, default=end)]


def _spellings(secret: str) -> set[str]:
    content = secret.encode(errors="backslashreplace")
    spellings = {secret}
    for _ in range(2):  # An error may quote an error.
        for text in tuple(spellings):
            spellings |= {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]}
            # `repr` escapes an apostrophe only if the text around it has a double quote.
            spellings |= {repr(text)[1:-1], repr(text + '"')[1:-2], ascii(text)[1:-1]}
    spellings |= {repr(content)[2:-1], quote(content), quote(content, safe=""), quote_plus(content)}
    if len(secret) >= _SHORTEST_DISTINCTIVE:
        spellings.add(base64.b64encode(content).decode().rstrip("="))
    return spellings


def _is_word(text: str) -> bool:
    return len(text) <= _LONGEST_WORD and (text.isalpha() or text.isdigit())


def scrub(text: str, short_words: bool = True) -> str:
    """Call this before cutting the text to a length.

    Without `short_words`, a password such as `test` is not hidden where it has no label.
    """
    searched = masked(text)
    position = 0
    pieces: list[str] = []
    spans = {
        *secret_spans(searched),
        *_known_spans(searched, short_words),
        *_shortened_spans(searched),
    }
    for start, end in sorted(spans):
        if start > position or not pieces:
            pieces += [text[position:start], HIDDEN]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _known_spans(text: str, short_words: bool) -> Iterator[Span]:
    for secret in tuple(_known):  # Another thread may be adding to it.
        if _is_word(secret) and len(secret) < _SHORTEST_DISTINCTIVE and not short_words:
            continue
        start = text.find(secret)
        while start >= 0:
            end = start + len(secret)
            if not _is_word(secret) or _stands_alone(text, start, end):
                yield start, end
            start = text.find(secret, end)


def _shortened_spans(text: str) -> Iterator[Span]:
    """What is left of a secret that `reprlib` or one of Tune's tables has shortened."""
    for dots in _ELLIPSIS.finditer(text):
        start, end = dots.span()
        before = text[max(0, start - _SHORTEST_REMNANT) : start]
        after = text[end : end + _SHORTEST_REMNANT]
        for secret in (secret for secret in tuple(_known) if not _is_word(secret)):
            if len(before) == _SHORTEST_REMNANT and before in secret:
                head = secret[: secret.index(before) + _SHORTEST_REMNANT]
                if text.endswith(head, 0, start):
                    yield start - len(head), end
            if len(after) == _SHORTEST_REMNANT and after in secret:
                tail = secret[secret.rindex(after) :]
                if text.startswith(tail, end):
                    yield start, end + len(tail)


def _stands_alone(text: str, start: int, end: int) -> bool:
    """A password such as `reward` or `1000` must not spoil the metrics in the log."""
    edges = (text[max(0, start - 1) : start + 1], text[max(0, start - 2) : start + 1])
    edges_after = (text[end - 1 : end + 1], text[end - 1 : end + 2])
    is_within_a_word = any(map(_WITHIN_A_WORD.fullmatch, (*edges, *edges_after)))
    return not is_within_a_word and not text.endswith(_COUNTERS, 0, start)


def scrub_data(value: Any, keys: Keys = ()) -> Any:
    """`scrub` for JSON data, which keeps its shape. It also hides what has a secret's key."""

    def scrub_key(key: Any) -> str:
        return scrub(str(key), short_words=False)

    def scrub_leaf(leaf: Any, path: Keys) -> Any:
        if is_secret(path, leaf):
            return HIDDEN
        return scrub(leaf, short_words=False) if isinstance(leaf, str) else leaf

    return _map_tree(value, keys, scrub_leaf, scrub_key)


def scrub_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """`scrub_data` for each value. The names stay as they are."""
    return {name: scrub_data(value, (name,)) for name, value in settings.items()}


def scrub_strings(value: Any) -> Any:
    """`scrub` for each string in JSON data. Unlike `scrub_data`, it ignores the keys."""

    def scrub_leaf(leaf: Any, _path: Keys) -> Any:
        return scrub(leaf) if isinstance(leaf, str) else leaf

    return _map_tree(value, (), scrub_leaf, lambda key: key)


def _map_tree(
    value: Any, keys: Keys, map_leaf: Callable[[Any, Keys], Any], map_key: Callable[[Any], Any]
) -> Any:
    if not isinstance(value, Mapping | list | tuple):
        return map_leaf(value, keys)
    items = [_map_tree(item, path, map_leaf, map_key) for path, item in entries(keys, value)]
    if isinstance(value, Mapping):
        return dict(zip(map(map_key, value), items, strict=True))
    return items


def protect_output(*streams: TextIO) -> None:
    """From now on, scrubs what Python code writes to these.

    By default it scrubs stdout and stderr, and all that native code and child processes write.
    """
    for name, value in os.environ.items():
        if name == "SM_HPS":
            learn(value)
        elif (
            len(value) >= _SHORTEST_DISTINCTIVE
            and not value.startswith("/")
            and is_secret((name,), value)
        ):
            remember(value)
    if not streams:
        descriptors.lead_through_relay(_known)
    for stream in streams or (sys.stdout, sys.stderr):
        # On the stream itself and not on a wrapper, since logging handlers hold it already.
        if stream is not None and not isinstance(stream.write, _ScrubbingWrite):
            stream.write = _ScrubbingWrite(stream.write)  # type: ignore[method-assign]


class _ScrubbingWrite:
    def __init__(self, write: Callable[[str], int]) -> None:
        self._write = write

    def __call__(self, text: str) -> int:
        # Libraries write bytes to find out whether a stream is binary, and must get its own error.
        self._write(scrub(text) if isinstance(text, str) else text)
        return len(text)
