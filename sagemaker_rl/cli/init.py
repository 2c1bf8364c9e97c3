"""`sagemaker-rl init`: writes a small project."""

from __future__ import annotations

import os
from pathlib import Path

from sagemaker_rl.errors import UserError

_TEMPLATES = Path(__file__).with_name("new_project")
_FILES = {
    **{
        name: name
        for name in ("README.md", "env.py", "baseline.py", "train.py", "test_env.py", "launch.py")
    },
    ".gitignore": "gitignore.txt",
}
"""Each file of the project, with its template."""


def write_project(folder: Path) -> list[str]:
    """Writes all of the files or none, but for a .gitignore that is there already."""
    taken = [name for name in _FILES if os.path.lexists(folder / name)]
    if in_the_way := [name for name in taken if name != ".gitignore"]:
        raise UserError(
            f"{folder} already has {', '.join(in_the_way)}, so nothing was written. Choose a new "
            "folder."
        )
    names = [name for name in _FILES if name not in taken]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            with (folder / name).open("xb") as file:
                file.write((_TEMPLATES / _FILES[name]).read_bytes())
    except OSError as error:
        raise UserError(f"Cannot write the project to {folder}: {error.strerror}.") from None
    return names
