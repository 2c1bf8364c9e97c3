"""Hyperparameters: as a layer of settings, from a file, and from the command line."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from sagemaker_rl.config.decoding import (
    MAX_DEPTH,
    MAX_TEXT_BYTES,
    UNDOTTED_SEPARATOR,
    check_size,
    decode,
)
from sagemaker_rl.config.layer import HYPERPARAMETER, Layer
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.errors import UserError


def hyperparameter_layer(hyperparameters: Mapping[str, Any]) -> Layer:
    """The hyperparameters under `rl`.

    A longer key wins over a dictionary that holds the same setting.
    """
    entries: list[tuple[SettingPath, Any]] = []
    for key in sorted(hyperparameters, key=lambda key: (len(_parts(key)), key)):
        if is_setting(key):
            check_size(hyperparameters[key], f"The hyperparameter '{key}'")
            entries += _with_dotted_keys_split(tuple(_parts(key)[1:]), hyperparameters[key])
    return Layer(HYPERPARAMETER, tuple(entries))


def is_setting(key: str) -> bool:
    return _parts(key)[0] == "rl"


def _parts(key: str) -> list[str]:
    return key.split(UNDOTTED_SEPARATOR if key.startswith(f"rl{UNDOTTED_SEPARATOR}") else ".")


def repeat_notices(hyperparameters: Mapping[str, Any]) -> list[str]:
    """For a setting that is given both with dots and without."""
    notices = []
    for key, value in hyperparameters.items():
        twin = ".".join(_parts(key))
        if (
            twin != key
            and twin in hyperparameters
            and decode(hyperparameters[twin]) != decode(value)
        ):
            notices.append(
                f"The hyperparameters '{twin}' and '{key}' mean the same. Where they differ, "
                f"'{key}' wins."
            )
    return notices


def _with_dotted_keys_split(path: SettingPath, value: Any) -> Iterator[tuple[SettingPath, Any]]:
    """Lets the nested form mix in dotted keys, as in {"training.config.lr": 0.1}."""
    if path in ((), ("training",), ("training", "config")) and isinstance(decode(value), Mapping):
        for key, child in decode(value).items():
            yield from _with_dotted_keys_split((*path, *str(key).split(".")), child)
    else:
        yield path, value


def overlaid(below: Any, above: Any) -> Any:
    """When a hyperparameter is given twice, dictionaries merge and any other value is replaced."""
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    return below | {key: overlaid(below.get(key), value) for key, value in above.items()}


def parse_assignment(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise UserError(
            f"'{key}' is not of the form KEY=VALUE, as in rl.training.config.lr=0.0003."
        )
    return key.strip(), value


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
    encodings = (
        ["utf-16"]
        if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        else ["utf-8-sig", "cp1252"]
    )
    for encoding in encodings:
        try:
            return content.decode(encoding).removesuffix("\x1a")
        except UnicodeDecodeError:
            continue
    raise UserError(f"{path} is not text. Save it as UTF-8.")


def _parse(text: str, path: Path) -> Any:
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: _without_repeats(pairs, path))
    except ValueError:
        pass
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=[:,-])\xa0", lambda spaces: " " * len(spaces[0]), text)
    if re.search(r"^\s*(//|/\*)|[,{]\s+(//|/\*)", text, re.MULTILINE):
        raise UserError(
            f"{path} has a // or /* comment, which neither JSON nor YAML allows. Use # instead."
        )
    if re.search(r"(^|[:{,\[])\s*[\u201c\u201d\u2018\u2019]", text, re.MULTILINE):
        raise UserError(
            f"{path} has typographic quotes around a key or a value. Use straight quotes."
        )

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            _without_repeats(
                [(key.value, None) for key, _ in node.value if isinstance(key.value, str)], path
            )
            return super().construct_mapping(node, deep)

    # Only null, true, false and plain numbers are special. YAML 1.1 would also turn `no`, `010` and
    # dates into other things, and leave `1e-4` as text.
    Loader.yaml_implicit_resolvers = {}
    for tag, pattern in _YAML_SCALARS.items():
        Loader.add_implicit_resolver(
            f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{pattern})\Z"), None
        )
    try:
        return yaml.load(text.replace("\t", " ") if text.lstrip().startswith("{") else text, Loader)
    except (yaml.YAMLError, ValueError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = (
            getattr(error, "problem", None) or "it holds a character or a value that cannot be read"
        )
        raise UserError(f"{path} is neither JSON nor YAML{where}: {problem}.") from None


_YAML_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?|[-+]?\.inf",
    "merge": r"<<",
}


def _without_repeats(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise UserError(f"{path} sets '{key}' twice. Remove one of them.")
        mapping[key] = value
    return mapping
