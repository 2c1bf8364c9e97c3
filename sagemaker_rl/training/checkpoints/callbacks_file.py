"""Saves and restores what the user's callbacks have changed in themselves and in the envs."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from sagemaker_rl.algorithms.rllib.callback_state import state_in
from sagemaker_rl.job import files
from sagemaker_rl.training.checkpoints.store import CALLBACKS, Checkpoint

_FORMAT_VERSION = 1


def save(algorithm: Any, folder: Path) -> None:
    if state := state_in(algorithm.callbacks):
        document = {
            "format_version": _FORMAT_VERSION,
            "checksum": state.checksum,
            "callbacks": state.changes(),
            "runners": state.runners,
        }
        # Not `write_json`, since a best score so far is often minus infinity.
        files.write_atomically(folder / CALLBACKS, json.dumps(document).encode())


def restore(algorithm: Any, checkpoint: Checkpoint, is_same_problem: bool) -> None:
    state = state_in(algorithm.callbacks)
    if state is None or not (checkpoint.folder / CALLBACKS).exists():
        return
    saved = json.loads((checkpoint.folder / CALLBACKS).read_bytes())
    is_same = is_same_problem and saved["checksum"] == state.checksum
    if is_same or checkpoint.record.lineage:  # A league's callback must know who is in it.
        state.restore(saved["callbacks"])
    if is_same:
        state.restore_runners(saved["runners"])
    else:
        print("The callbacks or the problem have changed, so a curriculum begins anew.")
