"""The 2019 toolkit's helpers around exporting a model."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any


def atoi(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def natural_keys(text: str) -> list[int | str]:
    """A sort key under which checkpoint-10 comes after checkpoint-9."""
    return [atoi(piece) for piece in re.split(r"(\d+)", text)]


def change_permissions_recursive(path: str | os.PathLike[str], mode: int) -> None:
    for entry in sorted(Path(path).rglob("*"), reverse=True):
        if not entry.is_symlink():
            entry.chmod(mode)


def export_tf_serving(agent: Any, output_dir: str | os.PathLike[str]) -> None:
    """Writes a SavedModel to `output_dir/1`.

    In a job's publishing hooks it is that of the model being published. Elsewhere it is that of the
    model that `agent` (from `get_agent_class`) restored, or else of the model in `output_dir`.
    """
    from sagemaker_rl.compat.restored_agent import RestoredAgent

    if not isinstance(agent, RestoredAgent):
        agent = RestoredAgent()
        agent.restore(output_dir)
    agent.export_policy_model(Path(output_dir) / "1")
