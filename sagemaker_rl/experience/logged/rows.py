"""What every reader gives: an array with a record for each row. Episodes may be interleaved."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf

CHUNK_BYTES = 2**18
"""About how much a reader gives at a time."""
REWARD = Leaf("box", "float32", np.array(-np.inf), np.array(np.inf))
_OBSERVATION = "observation"


def action_leaf(agent: AgentSpaces) -> Leaf:
    if not isinstance(agent.action, Leaf):
        raise UserError(
            "Training from logged data cannot take a Dict or a Tuple of actions. Make them one "
            "space."
        )
    return agent.action


def row_type(agent: AgentSpaces) -> np.dtype[Any]:
    action = action_leaf(agent)
    observed = spaces.leaves(agent.observation)
    fields = [
        ("episode", np.int64),  # Counted from 0 over all files.
        ("is_step", bool),  # If not, the row holds only what followed the step before it.
        # These three are read from an episode's last row.
        ("first_step", np.int64),  # Above 0 if the episode's beginning is missing.
        ("terminated", bool),
        ("truncated", bool),
        ("is_repeated", bool),  # What followed was not logged, so this repeats the last step.
        ("reward", np.float64),
        ("log_probability", np.float64),  # NaN if it was not logged.
        ("action", action.graph_dtype, action.shape),
        *(
            (f"{_OBSERVATION}{index}", leaf.graph_dtype, leaf.shape)
            for index, (_, leaf) in enumerate(observed)
        ),
    ]
    return np.dtype(fields, align=True)


def observations_of(rows: Array) -> list[Array]:
    """A view for each leaf."""
    return [rows[name] for name in rows.dtype.names if name.startswith(_OBSERVATION)]


def rows_in_chunk(agent: AgentSpaces) -> int:
    return max(1, CHUNK_BYTES // row_type(agent).itemsize)


def checked(leaf: Leaf, values: Array, name: str, place: Callable[[int], str]) -> Array:
    """Takes the flat values of many rows. `place` says where the row with that index came from."""
    values = values.reshape(-1, *leaf.shape)
    try:
        return leaf.read(values, name, len(values))
    except InputError:
        for index, value in enumerate(values):
            try:
                leaf.read(value, name)
            except InputError as error:
                raise UserError(f"{place(index)}: {error}") from None
        raise
