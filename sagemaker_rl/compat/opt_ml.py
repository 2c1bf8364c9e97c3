"""Leads a 2019 script's fixed paths under /opt/ml to the job's real folders."""

from __future__ import annotations

import builtins
import functools
import io
import os
from collections.abc import Callable
from typing import Any

_ROOT = "/opt/ml/"
_CODE = f"{_ROOT}code/"


@functools.cache
def redirect(code_folder: str) -> None:
    """Only where the job runs elsewhere. Libraries that open files in C are not reached."""
    base = os.environ.get("SAGEMAKER_BASE_DIR", _ROOT)
    if os.path.realpath(base) == os.path.realpath(_ROOT):
        return
    folders = {_CODE: f"{code_folder}/", _ROOT: f"{base}/"}
    if any(own.startswith(_ROOT) for own in folders.values()):
        return
    builtins.open = io.open = _redirected(io.open, folders)
    for name in ("stat", "listdir", "scandir", "mkdir", "chdir"):
        original = getattr(os, name)
        setattr(os, name, replacement := _redirected(original, folders))
        # `shutil` looks functions up in these sets.
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(replacement)


def _redirected(function: Callable[..., Any], folders: dict[str, str]) -> Callable[..., Any]:
    @functools.wraps(function)
    def redirected(*arguments: Any, **options: Any) -> Any:
        path = arguments[0] if arguments else None
        if isinstance(path, str | os.PathLike) and (text := str(path)).startswith(_ROOT):
            old = next(own for own in folders if f"{text}/".startswith(own))
            arguments = (folders[old] + text[len(old) :], *arguments[1:])
        return function(*arguments, **options)

    return redirected
