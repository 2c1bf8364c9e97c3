"""A worker's steps as the fields of a Redis entry: a JSON header, and the bytes of each array."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sagemaker_rl.errors import InputError, SageMakerRLError
from sagemaker_rl.experience.rollout.task import PolicyTask, Task
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array

FORMAT_VERSION = 1
MAX_BYTES = 64 * 2**20
UNKNOWN_AGENT = -1
_MAX_HEADER_BYTES = 2**16
_HEADER = b"header"
_WORKER_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_STEPS = "steps"
_FRAGMENTS = "fragments"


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
    rewards: Array
    outputs: Array
    lengths: Array
    last_observations: Sequence[Array]
    terminated: Array
    truncated: Array
    states: Array | None = None
    last_states: Array | None = None
    log_probabilities: Array | None = None
    """Only of a single agent."""
    episode_ids: Array | None = None
    """Only of several agents, where the header cannot say which fragments go on."""


@dataclass(frozen=True)
class Message:
    by_policy: Mapping[str, Steps]
    """Without the policies that have no step in it."""
    env_steps: int
    finished: Array
    """The return and the length of each episode that ended."""
    ends_with_an_episode: bool
    agent_returns: Array | None = None
    """For each of several agents in those: the indices of its episode, its policy and itself among
    the task's agents, and its return.
    """


class _Column(NamedTuple):
    kind: str
    """What it has a row for."""
    dtype: str
    shape: tuple[int, ...] = ()


class _PolicyColumns:
    """The arrays of one policy's steps. Their names start with `prefix`."""

    def __init__(self, task: PolicyTask, prefix: str) -> None:
        self._prefix = prefix
        self._leaves = [leaf for _, leaf in spaces.leaves(task.observation_space)]
        self._action_counts = _action_counts(task.action_space)
        steps = prefix + _STEPS
        fragments = prefix + _FRAGMENTS
        action_dtype = "<i8" if task.exploration["counts"] else "<f4"
        columns = {
            "actions": _Column(steps, action_dtype, tuple(task.exploration["shape"])),
            "rewards": _Column(steps, "<f4"),
            "outputs": _Column(steps, "<f4", (task.output_size,)),
            "lengths": _Column(fragments, "<i8"),
            "terminated": _Column(fragments, "|u1"),
            "truncated": _Column(fragments, "|u1"),
        }
        if prefix:
            columns["episode_ids"] = _Column(fragments, "<i8")
        else:
            columns["log_probabilities"] = _Column(steps, "<f4")
        if state_size := len(task.initial_state):
            columns["states"] = _Column(steps, "<f4", (state_size,))
            columns["last_states"] = _Column(fragments, "<f4", (state_size,))
        self._plain = list(columns)
        for index, leaf in enumerate(self._leaves):
            dtype = leaf.graph_dtype.newbyteorder("<").str
            columns[f"observations/{index}"] = _Column(steps, dtype, leaf.shape)
            columns[f"last_observations/{index}"] = _Column(fragments, dtype, leaf.shape)
        self.columns = {prefix + name: column for name, column in columns.items()}

    def arrays_of(self, steps: Steps | None) -> dict[str, Array]:
        if steps is None:
            return {name: np.empty((0, *column.shape)) for name, column in self.columns.items()}
        arrays = {}
        for name in self.columns:
            field, _, leaf = name.removeprefix(self._prefix).partition("/")
            values = getattr(steps, field)
            arrays[name] = values[int(leaf)] if leaf else values
        return arrays

    def steps_of(self, arrays: Mapping[str, Array]) -> Steps | None:
        plain = {name: arrays[self._prefix + name] for name in self._plain}
        if self._prefix and not len(plain["rewards"]):
            return None
        self._check(plain["lengths"], plain["actions"])
        return Steps(
            observations=self._read_leaves(arrays, "observations"),
            last_observations=self._read_leaves(arrays, "last_observations"),
            terminated=plain.pop("terminated") > 0,
            truncated=plain.pop("truncated") > 0,
            **plain,
        )

    def _read_leaves(self, arrays: Mapping[str, Array], field: str) -> list[Array]:
        parts = []
        for index, leaf in enumerate(self._leaves):
            name = f"{self._prefix}{field}/{index}"
            try:
                parts.append(leaf.read(arrays[name], name, len(arrays[name])))
            except InputError as error:
                raise Refused(str(error).rstrip(".")) from None
        return parts

    def _check(self, lengths: Array, actions: Array) -> None:
        size = len(actions)
        if not size or (lengths < 1).any() or (lengths > size).any() or lengths.sum() != size:
            raise Refused(f"its fragments' lengths do not add up to its {size} steps")
        counts = self._action_counts
        actions = actions.reshape(size, -1)
        if ((counts > 0) & ((actions < 0) | (actions >= counts) | (actions % 1 != 0))).any():
            raise Refused("an action lies outside the action space")


class Codec:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._policies = {
            name: _PolicyColumns(own, f"{index}:" if task.is_multi_agent else "")
            for index, (name, own) in enumerate(task.policies.items())
        }
        self._columns: dict[str, _Column] = {}
        for policy in self._policies.values():
            self._columns |= policy.columns
        self._columns["finished"] = _Column("episodes", "<f8", (2,))
        if task.is_multi_agent:
            self._columns["agent_returns"] = _Column("agents", "<f8", (4,))
            self._columns["env_steps"] = _Column("message", "<i8")
            self._columns["ends_with_an_episode"] = _Column("message", "|u1")

    @property
    def most_steps(self) -> int:
        """How many of each policy fit in a message, even if each ends an episode."""
        return (MAX_BYTES - _MAX_HEADER_BYTES) // sum(map(_row_bytes, self._columns.values()))

    def encode(self, header: Header, message: Message) -> dict[bytes, bytes]:
        values = vars(message) | {
            "env_steps": [message.env_steps],
            "ends_with_an_episode": [message.ends_with_an_episode],
        }
        for name, policy in self._policies.items():
            values |= policy.arrays_of(message.by_policy.get(name))
        arrays = {name: np.asarray(values[name], own.dtype) for name, own in self._columns.items()}
        shapes = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
        document = json.dumps({"format_version": FORMAT_VERSION, **vars(header), "arrays": shapes})
        fields = {_HEADER: document.encode()}
        for name, array in arrays.items():
            fields[name.encode()] = array.tobytes()
        return fields

    def decode(self, fields: Mapping[bytes, bytes]) -> tuple[Header, Message]:
        if (size := sum(map(len, fields.values()))) > MAX_BYTES:
            raise Refused(f"it has {size:,} bytes, and the limit is {MAX_BYTES:,}")
        header, declared = _read_header(fields.get(_HEADER, b""))
        rows: dict[str, int] = {}
        arrays = {}
        for name in self._columns:
            arrays[name] = self._array(name, declared.get(name), fields.get(name.encode()), rows)
        by_policy = {}
        for name, policy in self._policies.items():
            if steps := policy.steps_of(arrays):
                by_policy[name] = steps
        if self._task.is_multi_agent:
            return header, self._of_several_agents(by_policy, arrays)
        (steps,) = by_policy.values()
        ended = steps.terminated | steps.truncated
        if not ended[:-1].all() or ended.sum() != len(arrays["finished"]):
            raise Refused("its episode ends do not fit its fragments")
        return header, Message(by_policy, len(steps.rewards), arrays["finished"], bool(ended[-1]))

    def _of_several_agents(
        self, by_policy: Mapping[str, Steps], arrays: Mapping[str, Array]
    ) -> Message:
        env_steps = arrays["env_steps"]
        if len(env_steps) != 1 or not 1 <= env_steps[0] <= self._task.batch_steps:
            raise Refused(f"'env_steps' is not one number from 1 to {self._task.batch_steps}")
        agents = self._task.env_setup.agent_policies or ()
        indices = arrays["agent_returns"][:, :3]
        limits = (len(arrays["finished"]), len(self._policies), len(agents))
        if ((indices < (0, 0, UNKNOWN_AGENT)) | (indices >= limits)).any():
            raise Refused("'agent_returns' names an episode, policy or agent that there is not")
        return Message(
            by_policy=by_policy,
            env_steps=int(env_steps[0]),
            finished=arrays["finished"],
            ends_with_an_episode=bool(arrays["ends_with_an_episode"][0]),
            agent_returns=arrays["agent_returns"],
        )

    def _array(
        self, name: str, declared: Any, content: bytes | None, rows: dict[str, int]
    ) -> Array:
        """The first array of each kind settles how many rows that kind has."""
        kind, dtype, shape = self._columns[name]
        if content is None:
            raise Refused(f"it has no '{name}'")
        row_bytes = _row_bytes(self._columns[name])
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


def _action_counts(space: spaces.Space) -> Array:
    """For each number of an action, how many values it can take. 0 for a real number."""
    leaves = (leaf for _, leaf in spaces.leaves(space))
    return np.concatenate([[0] * own.size if own.kind == "box" else own.counts for own in leaves])


def _row_bytes(column: _Column) -> int:
    return np.dtype(column.dtype).itemsize * math.prod(column.shape)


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
