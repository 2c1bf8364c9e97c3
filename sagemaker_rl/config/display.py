"""Values as they may appear in a log or a JSON file: plain, and without secrets."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "<hidden>"
_SECRET_KEY = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|(^|[_.-])(token|auth)$|(api|access|private)[_.-]?key",
    re.IGNORECASE,
)
# People leave an @ in a password unescaped, and in a Redis URL, which has no use for an @ in its path, a slash too.
_PASSWORD_IN_URL = re.compile(
    r"(rediss?://[^/\s:@]*:).+(?=@)|(://[^/\s:@]*:)[^/\s]+(?=@)|([?&]\w*password=)[^&\s]+", re.IGNORECASE
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")


def shown(path: tuple[Any, ...], value: Any) -> Any:
    """`value` as JSON data. Objects become short descriptions that are the same in every run."""
    if any(_SECRET_KEY.search(_CAMEL_HUMP.sub("_", str(key))) for key in path):
        return HIDDEN
    if isinstance(value, str):
        return _PASSWORD_IN_URL.sub(rf"\1\2\3{HIDDEN}", value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): shown((key,), item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [shown((), item) for item in (sorted(value, key=str) if isinstance(value, set) else value)]
    if hasattr(value, "domain_str"):
        return f"<search over {value.domain_str}>"
    return f"<{str(getattr(value, '__name__', type(value).__name__)).strip('<>')}>"


def survives_json(key: Any, value: Any) -> bool:
    """Whether `shown` loses nothing of this entry."""
    if not isinstance(key, str) or shown((key,), None) == HIDDEN:
        return False
    if isinstance(value, Mapping):
        return all(survives_json(*entry) for entry in value.items())
    if isinstance(value, list | tuple):
        return all(survives_json(key, item) for item in value)
    plain = shown((), value)
    return plain == value if isinstance(value, str) else not isinstance(plain, str | list)
