"""A worker's steps as the fields of a Redis entry: a JSON header, and the bytes of each array."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError, SageMakerRLError
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array

FORMAT_VERSION = 1
MAX_BYTES = 64 * 2**20
_MAX_HEADER_BYTES = 2**16
_HEADER = b"header"
_WORKER_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_STEPS = "steps"
_FRAGMENTS = "fragments"
_EPISODES = "episodes"


class Refused(SageMakerRLError):
    """A message is malformed, oversized or wrongly shaped."""


@dataclass(frozen=True)
class Header:
    worker: str
    number: int
    """Counts the worker's messages from 1."""
    policy_version: int
    continues: bool
    """Whether the first step goes on with the episode of the worker's previous message."""


@dataclass(frozen=True)
class Steps:
    """Like `Experience`, but with raw observations: an array for each leaf of their space."""

    observations: Sequence[Array]
    actions: Array
    log_probabilities: Array
    rewards: Array
    outputs: Array
    lengths: Array
    last_observations: Sequence[Array]
    terminated: Array
    truncated: Array
    finished: Array
    """The return and the length of each episode that ended."""
    states: Array | None = None
    last_states: Array | None = None


class Codec:
    def __init__(self, task: Task) -> None:
        self._leaves = [leaf for _, leaf in spaces.leaves(task.observation_space)]
        counts = task.exploration["counts"]
        self._action_counts = _action_counts(task.action_space)
        # For each array: what it has a row for, its dtype, and the shape of a row.
        self._layout: dict[str, tuple[str, str, tuple[int, ...]]] = {
            "actions": (_STEPS, "<i8" if counts else "<f4", tuple(task.exploration["shape"])),
            "log_probabilities": (_STEPS, "<f4", ()),
            "rewards": (_STEPS, "<f4", ()),
            "outputs": (_STEPS, "<f4", (task.output_size,)),
            "lengths": (_FRAGMENTS, "<i8", ()),
            "terminated": (_FRAGMENTS, "|u1", ()),
            "truncated": (_FRAGMENTS, "|u1", ()),
            "finished": (_EPISODES, "<f8", (2,)),
        }
        if state_size := len(task.initial_state):
            self._layout["states"] = (_STEPS, "<f4", (state_size,))
            self._layout["last_states"] = (_FRAGMENTS, "<f4", (state_size,))
        for index, leaf in enumerate(self._leaves):
            dtype = leaf.graph_dtype.newbyteorder("<").str
            self._layout[f"observations/{index}"] = (_STEPS, dtype, leaf.shape)
            self._layout[f"last_observations/{index}"] = (_FRAGMENTS, dtype, leaf.shape)

    @property
    def most_steps(self) -> int:
        """How many fit in a message, even if each ends an episode."""
        size = sum(_row_bytes(dtype, shape) for _, dtype, shape in self._layout.values())
        return (MAX_BYTES - _MAX_HEADER_BYTES) // size

    def encode(self, header: Header, steps: Steps) -> dict[bytes, bytes]:
        arrays = {}
        for name, (_, dtype, _) in self._layout.items():
            column, _, leaf = name.partition("/")
            values = getattr(steps, column)
            arrays[name] = np.asarray(values[int(leaf)] if leaf else values, dtype)
        shapes = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
        document = json.dumps({"format_version": FORMAT_VERSION, **vars(header), "arrays": shapes})
        fields = {_HEADER: document.encode()}
        for name, array in arrays.items():
            fields[name.encode()] = array.tobytes()
        return fields

    def decode(self, fields: Mapping[bytes, bytes]) -> tuple[Header, Steps]:
        if (size := sum(map(len, fields.values()))) > MAX_BYTES:
            raise Refused(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        header, declared = _read_header(fields.get(_HEADER, b""))
        rows: dict[str, int] = {}
        arrays = {}
        for name in self._layout:
            arrays[name] = self._array(name, declared.get(name), fields.get(name.encode()), rows)
        steps = Steps(
            observations=self._read_leaves(arrays, "observations", rows[_STEPS]),
            actions=arrays["actions"],
            log_probabilities=arrays["log_probabilities"],
            rewards=arrays["rewards"],
            outputs=arrays["outputs"],
            lengths=arrays["lengths"],
            last_observations=self._read_leaves(arrays, "last_observations", rows[_FRAGMENTS]),
            terminated=arrays["terminated"] > 0,
            truncated=arrays["truncated"] > 0,
            finished=arrays["finished"],
            states=arrays.get("states"),
            last_states=arrays.get("last_states"),
        )
        self._check(steps)
        return header, steps

    def _read_leaves(self, arrays: Mapping[str, Array], column: str, count: int) -> list[Array]:
        parts = []
        for index, leaf in enumerate(self._leaves):
            name = f"{column}/{index}"
            try:
                parts.append(leaf.read(arrays[name], name, count))
            except InputError as error:
                raise Refused(str(error).rstrip(".")) from None
        return parts

    def _array(
        self, name: str, declared: Any, content: bytes | None, rows: dict[str, int]
    ) -> Array:
        """The first array of each kind settles how many rows that kind has."""
        kind, dtype, shape = self._layout[name]
        if content is None:
            raise Refused(f"it has no '{name}'")
        row_bytes = _row_bytes(dtype, shape)
        row_count = rows.setdefault(kind, len(content) // max(1, row_bytes))
        expected = [dtype, [row_count, *shape]]
        if declared != expected or len(content) != row_count * row_bytes:
            raise Refused(
                f"'{name}' is {declared!r:.80} in {len(content)} bytes, but must be {expected}"
            )
        array = np.frombuffer(content, dtype).reshape(row_count, *shape)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise Refused(f"'{name}' holds NaN or infinity")
        return array

    def _check(self, steps: Steps) -> None:
        size = len(steps.rewards)
        lengths = steps.lengths
        ended = steps.terminated | steps.truncated
        if not size or (lengths < 1).any() or (lengths > size).any() or lengths.sum() != size:
            raise Refused(f"its fragments' lengths do not add up to its {size} steps")
        if not ended[:-1].all() or ended.sum() != len(steps.finished):
            raise Refused("its episode ends do not fit its fragments")
        counts = self._action_counts
        actions = steps.actions.reshape(size, -1)
        if ((counts > 0) & ((actions < 0) | (actions >= counts) | (actions % 1 != 0))).any():
            raise Refused("an action lies outside the action space")


def _action_counts(space: spaces.Space) -> Array:
    """For each number of an action, how many values it can take. 0 for a real number."""
    leaves = (leaf for _, leaf in spaces.leaves(space))
    return np.concatenate([[0] * own.size if own.kind == "box" else own.counts for own in leaves])


def _row_bytes(dtype: str, shape: tuple[int, ...]) -> int:
    return np.dtype(dtype).itemsize * math.prod(shape)


def _read_header(content: bytes) -> tuple[Header, Mapping[str, Any]]:
    try:
        document = json.loads(content[:_MAX_HEADER_BYTES])
        if (version := document["format_version"]) != FORMAT_VERSION:
            raise Refused(
                f"its format version is {version!r:.20}, and this release reads {FORMAT_VERSION}"
            )
        header = Header(*(document[key] for key in Header.__dataclass_fields__))
        types = [type(value) for value in vars(header).values()]
        if types != [str, int, int, bool] or not _WORKER_NAME.fullmatch(header.worker):
            raise TypeError
        return header, dict(document["arrays"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Refused("its header is missing or malformed") from None
