"""For MkDocs. The pages link to the README, the changelog and the examples where they lie."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).resolve().parent.parent


def on_files(files: Files, config: Any) -> Files:
    files.append(File.generated(config, "index.md", abs_src_path=str(_ROOT / "README.md")))
    files.append(File.generated(config, "CHANGELOG.md", abs_src_path=str(_ROOT / "CHANGELOG.md")))
    for path in (_ROOT / "examples").rglob("*.*"):
        if "__pycache__" not in path.parts:
            name = path.relative_to(_ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](docs/", "](").replace("../examples/", "examples/")
