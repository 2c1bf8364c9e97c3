"""Saves a replay buffer, and restores it on either path.

Priorities start afresh when it changes paths.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ray import cloudpickle
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from sagemaker_rl.algorithms.engine.replay import ArrayReplay, episodes_in
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.experience.batch import Array, Experience

_MAPPING = "policy_mapping_fn"
_MODULE_OF_FIRST_RELEASE = "sagemaker_rl.algorithms.policies"


class _Pickler(cloudpickle.Pickler):
    """Each episode of several agents holds the policy mapping, which is code and not state."""

    def persistent_id(self, value: object) -> str | None:
        return _MAPPING if multi_agent.is_policy_mapping(value) else None


class _Unpickler(pickle.Unpickler):
    policy_mapping: Callable[..., str]

    def persistent_load(self, name: str) -> Callable[..., str]:
        return self.policy_mapping

    def find_class(self, module: str, name: str) -> Any:
        if module == _MODULE_OF_FIRST_RELEASE:
            return (
                multi_agent.call_mapping if name == "_call_mapping" else multi_agent.fixed_mapping
            )
        return super().find_class(module, name)


def save(algorithm: Any, path: Path) -> None:
    state = algorithm.local_replay_buffer.get_state()
    with path.open("wb") as file:
        _Pickler(file, protocol=5).dump((_kind(algorithm), state))


def restore(algorithm: Any, path: Path) -> None:
    with path.open("rb") as file:
        unpickler = _Unpickler(file)
        unpickler.policy_mapping = algorithm.config.policy_mapping_fn
        kind, state = unpickler.load()
    buffer = algorithm.local_replay_buffer
    holds_arrays = "array_format_version" in state
    if kind != _kind(algorithm):
        print("The replay buffer starts empty, because its type or capacity has changed.")
    elif holds_arrays == isinstance(buffer, ArrayReplay):
        buffer.set_state(state)
    elif holds_arrays:
        for columns, last_observation in episodes_in(state):
            buffer.add(_as_episode(columns, last_observation))
    else:
        for episode in map(SingleAgentEpisode.from_state, state["episodes"]):
            buffer.add(_as_experience(episode))


def _kind(algorithm: Any) -> tuple[str, int]:
    settings = algorithm.config.replay_buffer_config
    return settings["type"], settings["capacity"]


def _as_episode(columns: dict[str, Array], last_observation: Array) -> SingleAgentEpisode:
    terminated = bool(columns["terminated"][-1])
    return SingleAgentEpisode(
        observations=[*columns["observations"], last_observation],
        actions=list(columns["actions"]),
        rewards=columns["rewards"].tolist(),
        terminated=terminated,
        truncated=not terminated,
        len_lookback_buffer=0,
    ).to_numpy()


def _as_experience(episode: SingleAgentEpisode) -> Experience:
    observations = np.array(episode.get_observations())
    actions = np.array(episode.get_actions())
    return Experience(
        observations=observations[:-1],
        actions=actions.astype(np.float32 if actions.dtype.kind == "f" else np.int64),
        rewards=np.array(episode.get_rewards(), np.float32),
        outputs=np.zeros((len(actions), 0), np.float32),
        lengths=np.array([len(actions)]),
        last_observations=observations[-1:],
        terminated=np.array([episode.is_terminated]),
        truncated=np.array([not episode.is_terminated]),
        episode_ids=np.zeros(1, np.int64),
    )
