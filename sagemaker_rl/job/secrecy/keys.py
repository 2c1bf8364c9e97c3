"""Tells from a value's keys whether it is a secret."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sagemaker_rl.job.secrecy.syntax import holds_nothing

Keys = tuple[Any, ...]
"""The keys that lead to a value, outermost first."""


class Suspicion(enum.IntEnum):
    """Which values under a key are secrets. Games have tokens, cookies and keys too."""

    NONE = 0
    RANDOM_TEXT = 1
    TEXT = 2
    TEXT_OR_NUMBER = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SERVICES = (
    "api|access|private|secret|ssh|signing|encryption|decryption|licen[cs]e|account|subscription|master|app|"
    "application|client|auth|session|shared|deploy|service|consumer|hmac|aes|gpg|pgp|rsa|tls|ssl|sas|storage|"
    "functions|admin|db|database|redis|mysql|pg|smtp|ftp|proxy|user|login|root|openai|wandb"
)
_PASSWORD = re.compile(r"passw(or)?d|passphrase|passcode|pwd$|^pw$")
_ALWAYS = re.compile(
    rf"{_PASSWORD.pattern}|secrets?$|credential|^creds$|authori[sz]ation|(api|access|private)keys?"
)
_IF_TEXT = re.compile(r"token$|^(o|basic)?auth$|^(cookies?|jwt|bearer|webhook|psk|otp)$")
_IF_OF_A_SERVICE = re.compile(rf"({_SERVICES})(keys?|pass|tokens)")
_IF_RANDOM = _words("key keys tokens pass session sessionid sid sig signature salt license licence")
_ABOUT_A_SECRET = _words(
    "count length len size file filename path dir folder name names type kind mode method format "
    "env var variable error exception prob probability rate reward penalty bonus cost timeout "
    "ttl expiry enabled required user username login host port region scheme"
)
_OF_ANOTHER_KIND = _words(
    "num n max min has use is no invalid expired missing bad unknown unexpected public cache "
    "object pad eos bos unk sep cls mask start end stop player agent"
)
_FORMS = _words("value header headers string str text data json pem b64 base64 hex url")
_SEGMENT = re.compile(r"\.|__")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ONE_TOKEN = re.compile(r"[\w+/=.:%-]+")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_MIN_SECRET_NUMBER = 100_000
_MAX_KEY_LENGTH = 200


def is_secret(keys: Keys, value: Any) -> bool:
    """For a value that is no container."""
    level = suspicion(keys)
    if level is Suspicion.NONE or value is None or isinstance(value, bool):
        return False
    if isinstance(value, str):
        return not holds_nothing(value) and (level >= Suspicion.TEXT or looks_random(value))
    if isinstance(value, int) and abs(value) >= _MIN_SECRET_NUMBER:
        return level >= Suspicion.TEXT
    if isinstance(value, int | float):
        return level >= Suspicion.TEXT_OR_NUMBER
    return level >= Suspicion.TEXT


def looks_random(text: str) -> bool:
    runs = _LONG_RUN.findall(text) if _ONE_TOKEN.fullmatch(text) else []
    return any(not run.isalpha() and not run.isdigit() for run in runs)


def suspicion(keys: Keys) -> Suspicion:
    return _suspicion_of_names(tuple(str(key)[-_MAX_KEY_LENGTH:] for key in keys))


@functools.lru_cache(maxsize=4096)
def _suspicion_of_names(names: tuple[str, ...]) -> Suspicion:
    level = Suspicion.NONE
    outer = ""
    for name in names:
        for segment in _SEGMENT.split(name):
            words = [word.lower() for word in _WORD.findall(segment)]
            if not words:
                continue
            is_inherited = level >= Suspicion.TEXT and words[-1] not in _ABOUT_A_SECRET
            inherited = level if is_inherited else Suspicion.NONE
            level = max(_suspicion_of_words(words, outer), inherited)
            outer = words[-1]
    return level


def _suspicion_of_words(words: list[str], outer: str) -> Suspicion:
    """`outer` is the last word of the key above, as in {"ssh": {"key": ...}}."""
    if words[-1] in _ABOUT_A_SECRET:
        return Suspicion.NONE
    while len(words) > 1 and words[-1] in _FORMS:
        words = words[:-1]
    pairs = [before + word for before, word in zip([outer, *words], words, strict=False)]
    if any(map(_ALWAYS.search, words)) or any(map(_ALWAYS.fullmatch, pairs)):
        is_subject = _ALWAYS.search(words[-1]) or _ALWAYS.fullmatch(pairs[-1])
        if is_subject and words[0] not in _OF_ANOTHER_KIND:
            return Suspicion.TEXT_OR_NUMBER
        return Suspicion.TEXT
    if len(words) > 1 and words[-2] in _OF_ANOTHER_KIND:
        return Suspicion.NONE
    if (
        _IF_TEXT.search(words[-1])
        or words == ["pass"]
        or any(map(_IF_OF_A_SERVICE.fullmatch, [*words, *pairs]))
    ):
        return Suspicion.TEXT
    if any(word in _IF_RANDOM or _IF_TEXT.search(word) for word in words):
        return Suspicion.RANDOM_TEXT
    return Suspicion.NONE


def may_name(first: Any, second: Any) -> bool:
    """Whether two neighbours can be a name and its value.

    Two plain words, as in ["cookie", "milk"], are not.
    """
    if not isinstance(first, str) or not isinstance(second, str | bytes):
        return False
    name = first.lstrip("-")
    if not re.fullmatch(r"[\w.-]+", name):
        return False
    are_words = name.isalpha() and name.islower() and second.isalpha() and second.islower()
    return not are_words or bool(_PASSWORD.search(name))


def entries(keys: Keys, container: Mapping[Any, Any] | Sequence[Any]) -> Iterator[tuple[Keys, Any]]:
    """Each item with the keys that say what it is.

    A header's name or a flag before it counts as one.
    """
    if isinstance(container, Mapping):
        name = container.get("name", container.get("Name"))
        for key, item in container.items():
            is_named = key in ("value", "Value") and isinstance(name, str)
            label = name if is_named else key
            yield (*keys, label), item
        return
    is_pair = len(container) == 2
    if is_pair and keys[-1:] == ("auth",) and isinstance(container[1], str):
        if container[1] and holds_nothing(container[1]):
            keys = ()  # A user's name, beside a reference to the password.
    before = None
    for item in container:
        is_named = (
            isinstance(before, str)
            and (is_pair or before.startswith("--"))
            and may_name(before, item)
        )
        if is_named and suspicion((before,)):
            yield (*keys, before), item
        else:
            yield keys, item
        before = item
