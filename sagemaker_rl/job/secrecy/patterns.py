"""Finds secrets in text by their form.

No expression here goes over the same stretch of text more than a few times.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from sagemaker_rl.job.secrecy import keys
from sagemaker_rl.job.secrecy.keys import Suspicion
from sagemaker_rl.job.secrecy.syntax import FILLER, holds_nothing

Span = tuple[int, int]

# The text may be a `repr` or JSON, in which a quote ends the value.
_NO_CLOSING_QUOTE = r"""(?!\\{0,7}["'](?:[,)\]}\s]|\Z))"""
_URL_USER = r"://[^/\s:@\[]*+:"
_FORMS = tuple(
    re.compile(form)
    for form in (
        # People leave an @ or a slash in a password unescaped. A Redis URL has no other use for an
        # @.
        r"\A(?i:rediss?)://[^/\s:@]*+:(.+)@",
        rf"{_URL_USER}(?:((?:{_NO_CLOSING_QUOTE}[^/\s])+)@"
        rf"|(?![\d{FILLER}]++[/?#])((?:{_NO_CLOSING_QUOTE}(?!://)[^\s@])++)@)",
        r"https?://([\w.~%-]{16,}+)(?::[^/\s@]*+)?@",
        r"\A\w++:([^\s@/]++)@(?!sha256:)(?:tcp\(|[\w.-]++[:/])",
        r"\ABearer ++(\S++)\Z|\bBearer ++(?![a-z]++(?![\w~+/=-]))([\w.~+/=-]{8,}+)",
        r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(.+?)(?:-----END |\Z)",
        r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)",
        r"(?<![\w-])((?:gh[opsu]_|github_pat_|glpat-|xox[abps]-|sk_live_|AIza)[\w-]{20,}+)",
        r"(?<![\w-])((?:hf_|sk-(?:[a-z\d]{2,8}-){0,2})[A-Za-z\d]{20}[\w-]*+|A[KS]IA[A-Z\d]{16}\b)",
        r"://(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]++)",
    )
)
_QUERY = re.compile(r"""\?([^\s"'#?<>\\]++)""")
_SIGNATURE = re.compile(r"(?:\A|&)(?:sig|hmac|[\w-]{0,20}signature)=([^&]++)", re.IGNORECASE)
_KEY_PARAMETER = re.compile(r"(?:\A|&)key=([^&]{8,}+)", re.IGNORECASE)
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]++)(?P<quote>\\{0,7}["'])?"""
    r"(?P<separator>[ \t]*+=(?!=)[ \t]*+|:(?!//)[ \t]*+|(?(quote), ?|[ ]))"
)
_QUOTED = re.compile(r"""b?(?P<quote>\\{0,7}["'])(?P<value>(?:(?!(?P=quote))(?:\\.|.))*+)""")
_LITERAL = re.compile(
    r"""(?:(?P<integer>\d++)|[-+]?[\d.]++(?:e[-+]?\d++)?|(?i:true|false|none|null))(?=[\s,;&)\]}"']|\Z)"""
)
_CODE = re.compile(r"[\w.]{1,60}+[(\[]")
_CONTAINER = re.compile(r"""[(\[{]{1,4}\\{0,7}["']""")
_IN_BRACES = re.compile(r"\{(?P<value>(?:[^}\n]|\}\})*+)")
_IN_QUERY = re.compile(rf"(?P<value>(?:{_NO_CLOSING_QUOTE}[^&\s])*+)")
_TO_SEMICOLON = re.compile(rf"(?P<value>(?:{_NO_CLOSING_QUOTE}[^;\r\n])*+)")
_FIRST_OF_SEVERAL = re.compile(r"(?P<value>[^;=\r\n]{1,100}+);(?=[\w ]{1,40}+=)")
_TO_SPACE = re.compile(rf"(?P<value>(?:{_NO_CLOSING_QUOTE}(?![,&][\w.]++=|[,)](?:\s|\Z))[^;\s])*+)")
_TO_LINE_END = re.compile(rf"(?P<value>(?:{_NO_CLOSING_QUOTE}(?!\\[rn])[^\r\n])*+)")


def secret_spans(text: str) -> Iterator[Span]:
    """`text` has been through `syntax.masked`. The spans may overlap."""
    for start, end in (*_by_form(text), *_in_queries(text), *_by_name(text)):
        if not holds_nothing(text[start:end]):
            yield start, end


def _by_form(text: str) -> Iterator[Span]:
    for form in _FORMS:
        for found in form.finditer(text):
            yield found.span(found.lastindex or 0)


def _in_queries(text: str) -> Iterator[Span]:
    for query in _QUERY.finditer(text):
        if (signature := _SIGNATURE.search(query[1])) and not holds_nothing(signature[1]):
            yield query.span(1)
        for found in filter(None, (signature, _KEY_PARAMETER.search(query[1]))):
            yield query.start(1) + found.start(1), query.start(1) + found.end(1)


def _by_name(text: str) -> Iterator[Span]:
    """As in connection strings, queries, headers, command lines and printed dictionaries."""
    position = 0
    while named := _NAME.search(text, position):
        position = named.end()
        name = named["name"]
        if named["separator"] == " " and not name.startswith("--"):
            continue
        if keys.suspicion((name,)) < Suspicion.TEXT:
            continue
        if literal := _LITERAL.match(text, position):
            if literal["integer"] and keys.is_secret((name,), int(literal["integer"][:20])):
                yield literal.span()
        elif found := _value_after(named, text):
            position = found.end()
            is_assigned = named["separator"].strip() in ("=", ":")
            if is_assigned or keys.may_name(name, found["value"]):
                yield found.span("value")


def _value_after(named: re.Match[str], text: str) -> re.Match[str] | None:
    name = named["name"]
    separator = named["separator"]
    start = named.end()
    before = text[max(0, named.start() - 10) : named.start()]
    quoted = _QUOTED.match(text, start)
    if separator.startswith(","):
        is_first_item = before.rstrip("\\\"'").endswith(("(", "["))
        return quoted if is_first_item or name.startswith("--") else None
    if quoted or named["quote"]:
        return quoted
    if _CONTAINER.match(text, start):
        return None  # Its entries are looked at one by one.
    if separator == " ":
        return None if text.startswith("-", start) else _TO_SPACE.match(text, start)
    if separator.startswith(":"):
        is_word = name.isalpha() and name.islower()
        is_in_sentence = before.endswith(" ") and before[-2:-1].isalpha()
        is_header = not is_word or (separator != ":" and not is_in_sentence)
        return _TO_LINE_END.match(text, start) if is_header else None
    if before.endswith(("?", "&")):
        return _IN_QUERY.match(text, start)
    if braced := _IN_BRACES.match(text, start):
        return braced
    if before.rstrip().endswith(";"):
        return _TO_SEMICOLON.match(text, start)
    if separator != "=" and (not separator.startswith(" ") or _CODE.match(text, start)):
        return None  # An empty value, or a line of code in a traceback.
    return _FIRST_OF_SEVERAL.match(text, start) or _TO_SPACE.match(text, start)
