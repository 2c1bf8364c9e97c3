"""Reads hyperparameters from a JSON or YAML file."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml

from sagemaker_rl.config.decoding import MAX_DEPTH, MAX_TEXT_BYTES, check_size
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.text import UNICODE_OR_WINDOWS, decode_text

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
_TYPOGRAPHIC_QUOTE = re.compile(r"(^|[:{,\[])\s*[\u201c\u201d\u2018\u2019]", re.MULTILINE)
_COMMENT = re.compile(r"(^\s*|[,{]\s+)(//|/\*\s)", re.MULTILINE)
# With no space after it, `/*` starts a pattern such as `/*.csv`, unless a `*/` closes it.
_COMMENT_OR_PATTERN = re.compile(r"(^\s*|[,{]\s+)/\*", re.MULTILINE)
_COMMENT_END = re.compile(r"\*/(?![\w*.])")


class _RepeatedKey(Exception):
    pass


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _without_repeats((key.value, None) for key, _ in node.value if isinstance(key.value, str))
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None
    )


def read_file(path: Path) -> dict[str, Any]:
    """Reads a JSON or YAML mapping, whatever the file is called."""
    text = _read_text(path)
    if not text.strip():
        raise UserError(
            f"{path} is empty. Write the hyperparameters in it, or {{}} if there are none."
        )
    try:
        document = _parse(text, path)
    except RecursionError:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} levels deep.") from None
    except _RepeatedKey as key:
        raise UserError(f"{path} sets '{key}' twice. Remove one of them.") from None
    if document is None:
        return {}
    if not isinstance(document, dict):
        raise UserError(f"{path} must hold a mapping such as `rl.training.config.lr: 0.0003`.")
    check_size(document, str(path))
    return {str(key).strip(): value for key, value in document.items()}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the hyperparameters in {path}: {error.strerror}.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(
            f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes for hyperparameters."
        )
    try:
        return decode_text(content, UNICODE_OR_WINDOWS)
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text. Save it as UTF-8.") from None


def _parse(text: str, path: Path) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError:
        pass
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = _NO_BREAK_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    _refuse_what_yaml_would_misread(text, path)
    return _parse_yaml(text, path)


def _refuse_what_yaml_would_misread(text: str, path: Path) -> None:
    """To YAML, another language's comment and a word processor's quotes are part of the text."""
    if _COMMENT.search(text) or (_COMMENT_OR_PATTERN.search(text) and _COMMENT_END.search(text)):
        raise UserError(
            f"{path} has a // or /* comment, which neither JSON nor YAML allows. Use # instead."
        )
    if _TYPOGRAPHIC_QUOTE.search(text):
        raise UserError(
            f"{path} has typographic quotes around a key or a value. Use straight quotes."
        )


def _parse_yaml(text: str, path: Path) -> object:
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON allows tabs where the parser does not.
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = getattr(error, "problem", None)
        problem = problem or "it holds a character or a value that cannot be read"
        raise UserError(f"{path} is neither JSON nor YAML{where}: {problem}.") from None


def _without_repeats(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise _RepeatedKey(key)
        mapping[key] = value
    return mapping
