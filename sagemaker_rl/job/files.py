"""Writing files so that no reader sees half of one, and proving that they are whole."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

# SageMaker's sync agent puts these beside our files, and removes them at any moment.
UPLOADING_SUFFIX = ".sagemaker-uploading"
UPLOADED_SUFFIX = ".sagemaker-uploaded"
TEMPORARY_SUFFIX = ".sagemaker-ignore"
TRANSIENT_SUFFIXES = (UPLOADING_SUFFIX, UPLOADED_SUFFIX, TEMPORARY_SUFFIX)


def write_atomically(path: Path, content: bytes) -> None:
    temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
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


def read_json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing, torn or holds no object. NaN and Infinity become None."""
    try:
        document = json.loads(path.read_bytes(), parse_constant=lambda _: None)
    except (OSError, ValueError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def has_content(path: Path) -> bool:
    """Whether it is a file that is not empty."""
    return path.is_file() and path.stat().st_size > 0


def flush_to_disk(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            os.fsync(file.fileno())


def stamps(folder: Path) -> dict[str, tuple[int, int]]:
    """The size and the time of the last change of every file under `folder`, by relative path."""
    found = {}
    for path in sorted(folder.rglob("*")):
        if not path.name.endswith(TRANSIENT_SUFFIXES) and path.is_file():
            status = path.stat()
            found[path.relative_to(folder).as_posix()] = (status.st_size, status.st_mtime_ns)
    return found


def copy(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def move(source: Path, target: Path, names: Iterable[str]) -> None:
    """Moves these files from one folder to another on the same file system."""
    for name in list(names):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).replace(target / name)
        remove(source, [name])


def remove(folder: Path, names: Iterable[str]) -> None:
    """Removes these files, and the folders below `folder` that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in PurePosixPath(name).parents[:-1]:
                (folder / parent).rmdir()


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_tree(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file under `folder`, by relative path."""
    return {name: sha256(folder / name) for name in stamps(folder)}


def first_damage(folder: Path, hashes: Mapping[str, str]) -> str | None:
    """Describes the first listed file that is missing or altered."""
    for name, expected in hashes.items():
        if not stays_inside(name):
            return f"'{name}' lies outside the folder"
        if not (folder / name).is_file():
            return f"'{name}' is missing"
        try:
            if sha256(folder / name) != expected:
                return f"'{name}' does not match its SHA-256"
        except OSError as error:
            return f"'{name}' cannot be read ({error.strerror})"
    return None


def stays_inside(relative_name: str) -> bool:
    path = PurePosixPath(relative_name)
    return not path.is_absolute() and ".." not in path.parts


def why_not_writable(folder: Path) -> str | None:
    """The folder need not exist yet."""
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    return None if os.access(nearest, os.W_OK | os.X_OK) else f"{nearest} is read-only"
