"""What stands in a secret's place: a reference to an environment variable, or `<hidden>`."""

from __future__ import annotations

import re

HIDDEN = "<hidden>"
REFERENCE = re.compile(r"\$(?P<escape>\$?)\{env:(?P<name>[A-Za-z_][A-Za-z0-9_]*)\}")
FILLER = "\ue000"
"""A character for private use, which is neither a letter nor a separator."""
AUTH_SCHEME = r"(?i:Bearer|Basic|Token|ApiKey) +"
_PLACEHOLDER = re.compile(rf"{HIDDEN}|{REFERENCE.pattern}")
_LABELLED_PLACEHOLDER = re.compile(rf"(?:\A{AUTH_SCHEME}|(?<![\w.-])[\w.-]++[=:])?{FILLER}")


def masked(text: str) -> str:
    """Overwrites each placeholder with filler of its length, so that no search looks inside it."""
    return _PLACEHOLDER.sub(lambda found: FILLER * len(found[0]), text)


def holds_nothing(text: str) -> bool:
    """Whether it is blank, or only placeholders with their labels, as in `Bearer ${env:TOKEN}`."""
    rest, placeholders = _LABELLED_PLACEHOLDER.subn("", masked(text))
    return not rest.strip(" \t\r\n;:,&" if placeholders else None)
