"""Reads the episodes that RLlib writes into Parquet files, each as one MessagePack value."""

from __future__ import annotations

import base64
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.layout import Choices
from sagemaker_rl.experience.logged.table import Table, episode_table, unnested
from sagemaker_rl.model.spaces import Leaf

COLUMN = "item"
_MAX_BOUND_BYTES = 2**28


def tables(path: Path, place: str, content: bytes, choices: Choices) -> Iterator[Table]:
    state = msgpack.unpackb(content, object_hook=_array_or_dictionary, strict_map_key=False)
    if "agent_episodes" in state:
        raise UserError(f"{place} is an episode of several agents. Give the steps of one.")
    rewards = _buffer("rewards", state["rewards"])
    count = len(rewards["rewards"])
    if not count:
        return
    is_last = np.arange(count) == count - 1
    columns = {
        "eps_id": [state["id_"]] * count,
        "t": state["t_started"] + np.arange(count),
        **_buffer("actions", state["actions"]),
        **rewards,
        "terminateds": is_last & bool(state["is_terminated"]),
        "truncateds": is_last & bool(state["is_truncated"]),
    }
    for name, buffer in (state.get("extra_model_outputs") or {}).items():
        columns |= _buffer(name, buffer)
    stated = (_leaf(state.get("_observation_space")), _leaf(state.get("_action_space")))
    yield episode_table(
        path, place, _buffer("obs", state["observations"]), columns, choices, stated
    )


def _array_or_dictionary(value: dict[Any, Any]) -> Any:
    """An array of objects is a pickle, and stays unread."""
    if b"nd" not in value or value.get(b"kind"):
        return value
    return np.frombuffer(value[b"data"], value[b"type"]).reshape(value.get(b"shape", ()))


def _buffer(name: str, buffer: dict[str, Any]) -> dict[str, Any]:
    """Without the steps that it repeats from the episode's previous chunk."""
    return {own: cells[buffer["lookback"] :] for own, cells in unnested(name, buffer["data"])}


def _leaf(space: dict[str, Any] | None) -> Leaf | None:
    """Other kinds of space are inferred from the data."""
    if space and space["space"] == "discrete":
        start = float(space.get("start", 0))
        return Leaf("discrete", "int64", np.array(start), np.array(start + int(space["n"]) - 1))
    if not space or space["space"] != "box":
        return None
    bounds = []
    for side in ("low", "high"):
        saved = zlib.decompressobj().decompress(base64.b64decode(space[side]), _MAX_BOUND_BYTES)
        bounds.append(np.load(io.BytesIO(saved), allow_pickle=False).astype(np.float64))
    return Leaf("box", np.dtype(space["dtype"]).name, bounds[0], bounds[1])
