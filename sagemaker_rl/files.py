"""Writing files so that no reader sees half of one, and proving that they are whole."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

# SageMaker's sync agent puts these beside our files, and removes them at any moment.
UPLOADING_SUFFIX = ".sagemaker-uploading"
UPLOADED_SUFFIX = ".sagemaker-uploaded"
_TEMPORARY_SUFFIX = ".sagemaker-ignore"
TRANSIENT_SUFFIXES = (UPLOADING_SUFFIX, UPLOADED_SUFFIX, _TEMPORARY_SUFFIX)


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(path.name + _TEMPORARY_SUFFIX)
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, (json.dumps(document, indent=2, allow_nan=False) + "\n").encode())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_tree(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file under `folder`, by relative path."""
    return {
        path.relative_to(folder).as_posix(): sha256(path)
        for path in sorted(folder.rglob("*"))
        if not path.name.endswith(TRANSIENT_SUFFIXES) and path.is_file()
    }


def first_damage(folder: Path, hashes: Mapping[str, str]) -> str | None:
    """Describes the first listed file that is missing or altered."""
    for name, expected in hashes.items():
        if not stays_inside(name):
            return f"'{name}' lies outside the folder"
        if not (folder / name).is_file():
            return f"'{name}' is missing"
        if sha256(folder / name) != expected:
            return f"'{name}' does not match its SHA-256"
    return None


def stays_inside(relative_name: str) -> bool:
    path = PurePosixPath(relative_name)
    return not path.is_absolute() and ".." not in path.parts
