"""Reads and writes the JSON and YAML files of hyperparameters and experiments."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from sagemaker_rl.config.decoding import MAX_DEPTH, MAX_ITEMS, MAX_TEXT_BYTES, check_size
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.text import UNICODE_OR_WINDOWS, decode_text

Lines = dict[tuple[str, ...], int]
"""The line of each key, by the keys that lead to it."""
_EXAMPLES = {"hyperparameters": "rl.training.config.lr: 0.0003", "experiment": "env: CartPole-v1"}
# Only these are special. YAML 1.1 would also turn `no`, `010` and dates into other things, and
# leave `1e-4` as text. YAML 1.2 would still make a number of an id such as `010`.
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?|[-+]?\.inf",
    "merge": r"<<",
}
_NO_BREAK_SPACES = re.compile(r"^[ \xa0]+|(?<=[:,-])\xa0", re.MULTILINE)
_TYPOGRAPHIC_QUOTE = re.compile(r"(^[ \t]*|[:{,\[]\s*)[\u201c\u201d\u2018\u2019]", re.MULTILINE)
_COMMENT = re.compile(r"(^[ \t]*|[,{]\s+)(//|/\*\s)", re.MULTILINE)
# With no space after it, `/*` starts a pattern such as `/*.csv`, unless a `*/` closes it.
_COMMENT_OR_PATTERN = re.compile(r"(^[ \t]*|[,{]\s+)/\*", re.MULTILINE)
_QUOTED_OR_COMMENTED = re.compile(r"""(?<![\w"'\\])("(\\.|[^"\\\n])*+"|'[^'\n]*+')|(?<!\S)#.*""")
_COMMENT_END = re.compile(r"\*/(?![\w*.])")


class _RepeatedKey(Exception):
    pass


class _TooLarge(Exception):
    pass


class _Loader(yaml.SafeLoader):
    """Checks the nodes as they are written, since merging rewrites and multiplies them."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._characters = 0
        self._sizes: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_alias = self.check_event(yaml.AliasEvent)
        before = self._values, self._characters
        node: Any = super().compose_node(parent, index)
        if is_alias and node not in self._sizes:
            raise RecursionError  # It stands within its own anchor.
        length = len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        values, characters = self._sizes[node] if is_alias else (1, length)
        self._values += values
        self._characters += characters
        if self._values > MAX_ITEMS:
            raise _TooLarge(f"{MAX_ITEMS:,} values")
        if self._characters > MAX_TEXT_BYTES:
            raise _TooLarge(f"{MAX_TEXT_BYTES:,} characters")
        self._sizes[node] = self._values - before[0], self._characters - before[1]
        if isinstance(node, yaml.MappingNode) and not is_alias:
            keys = [key.value for key, _ in node.value if isinstance(key.value, str)]
            _without_repeats((key, None) for key in keys)
        return node


class _Dumper(yaml.SafeDumper):
    """It quotes any text that we, or a reader of YAML 1.1, would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        may_seem_a_comment = _COMMENT.search(value) or "/*" in value
        return super().represent_scalar(tag, value, '"' if may_seem_a_comment else style)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None
        )


def read_file(path: Path) -> dict[str, Any]:
    """Reads a mapping of hyperparameters, whatever the file is called."""
    return _mapping_in(_read_text(path, "hyperparameters"), path, "hyperparameters")


def read_with_lines(path: Path, what: str) -> tuple[dict[str, Any], Lines]:
    text = _read_text(path, what)
    document = _mapping_in(text, path, what)
    return document, dict(_lines_of_keys(text))


def as_yaml(document: Mapping[str, Any]) -> str:
    """In a form that `read_file` takes back."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=math.inf)


def _mapping_in(text: str, path: Path, what: str) -> dict[str, Any]:
    if not text.strip():
        raise UserError(f"{path} is empty. Write the {what} in it, as in `{_EXAMPLES[what]}`.")
    try:
        document = _parse(text, path)
        if isinstance(document, dict):
            document = _without_repeats((str(key).strip(), own) for key, own in document.items())
    except _TooLarge as limit:
        raise UserError(
            f"{path} holds more than {limit}, with each alias written out. Pass data in a channel."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    except _RepeatedKey as key:
        raise UserError(
            f"{path} sets '{key}' twice{_lines_of_repeat(text, str(key))}. Remove one of them."
        ) from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold a mapping such as `{_EXAMPLES[what]}`.")
    check_size(document, str(path))
    return document


def _read_text(path: Path, what: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the {what} in {path}: {error.strerror}.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes.")
    try:
        return decode_text(content, UNICODE_OR_WINDOWS)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text. Save it as UTF-8.") from None


def _lines_of_keys(text: str) -> Iterator[tuple[tuple[str, ...], int]]:
    """In the order of the file. What an alias brings counts as written at the alias."""
    try:
        root = yaml.compose(_with_plain_spaces(text).replace("\t", " "), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return  # It is JSON of a kind that YAML does not take.
    seen = set()

    def below(node: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], int]]:
        if isinstance(node, yaml.MappingNode) and id(node) not in seen:
            seen.add(id(node))
            for key, value in node.value:
                if isinstance(key.value, str):
                    yield (*keys, key.value), key.start_mark.line + 1
                    yield from below(value, (*keys, key.value))

    yield from below(root, ())


def _lines_of_repeat(text: str, key: str) -> str:
    first: Lines = {}
    for keys, line in _lines_of_keys(text):
        if keys[-1] == key and keys in first:
            return f", at line {first[keys]} and line {line}"
        first[keys] = line
    return ""


def _with_plain_spaces(text: str) -> str:
    """Text copied from a web page has no-break spaces where YAML needs plain ones."""
    return _NO_BREAK_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)


def _parse(text: str, path: Path) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError:
        pass
    text = _with_plain_spaces(text)
    _refuse_what_yaml_would_misread(text, path)
    return _parse_yaml(text, path)


def _refuse_what_yaml_would_misread(text: str, path: Path) -> None:
    """To YAML, another language's comment and a word processor's quotes are part of the text."""
    text = _QUOTED_OR_COMMENTED.sub("x", text)

    def line_of(found: re.Match[str]) -> int:
        return text.count("\n", 0, found.end() - 1) + 1

    comment = _COMMENT.search(text)
    if not comment and _COMMENT_END.search(text):
        comment = _COMMENT_OR_PATTERN.search(text)
    if comment:
        raise UserError(
            f"{path} has a // or /* comment at line {line_of(comment)}, which neither JSON nor "
            "YAML allows. Use # instead."
        )
    if quote := _TYPOGRAPHIC_QUOTE.search(text):
        raise UserError(
            f"{path} has typographic quotes around a key or a value at line {line_of(quote)}. Use "
            "straight quotes."
        )


def _parse_yaml(text: str, path: Path) -> object:
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON allows tabs where the parser does not.
    try:
        return yaml.load(text, _Loader)
    # The last two come from a value that does not fit its tag, as in `!!bool 2`.
    except (yaml.YAMLError, ValueError, OverflowError, LookupError, AttributeError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None)
        problem = problem or "it holds a character or a value that cannot be read"
        if "character '\\t'" in problem:
            problem = "YAML takes no tabs there. Use spaces"
        raise UserError(f"{path} is neither JSON nor YAML{where}: {problem}.") from None


def _without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKey(key)
        mapping[key] = value
    return mapping
