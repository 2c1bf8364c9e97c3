"""Saves a replay buffer, and restores it on either path.

Priorities start afresh when it changes paths.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from sagemaker_rl.algorithms.engine.policy_replays import BY_POLICY, PolicyReplays
from sagemaker_rl.algorithms.engine.replay import episodes_in
from sagemaker_rl.algorithms.engine.replay_frames import with_whole_observations
from sagemaker_rl.algorithms.engine.rllib_episodes import batch_of
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array

_MAPPING = "policy_mapping_fn"
_UNFILTERED = "holds_unfiltered"
_MODULE_OF_FIRST_RELEASE = "sagemaker_rl.algorithms.policies"

Conversion = Callable[[Array, str], Array]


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
    if _holds_unfiltered(algorithm):
        state = {**state, _UNFILTERED: True}
    with path.open("wb") as file:
        _Pickler(file, protocol=5).dump((_kind(algorithm), state))


def restore(algorithm: Any, path: Path) -> None:
    with path.open("rb") as file:
        unpickler = _Unpickler(file)
        unpickler.policy_mapping = algorithm.config.policy_mapping_fn
        kind, state = unpickler.load()
    buffer = algorithm.local_replay_buffer
    holds_episodes = "episodes" in state
    is_engines = isinstance(buffer, PolicyReplays)
    modules = algorithm.env_runner.modules
    convert = _conversion(algorithm, state.pop(_UNFILTERED, False))
    if convert and not holds_episodes and kind == _kind(algorithm):
        _convert_arrays(state, convert)
    if kind != _kind(algorithm):
        print("The replay buffer starts empty, because its type or capacity has changed.")
    elif holds_episodes != is_engines:
        buffer.set_state(state)
    elif holds_episodes:
        _fill_from_episodes(buffer, state, modules, convert)
    elif BY_POLICY in state or "states" in state["columns"]:
        print("The replay buffer starts empty, because RLlib's own path cannot read this one.")
    else:
        for columns, last_observation in episodes_in(with_whole_observations(state, kind[1])):
            buffer.add(_as_episode(columns, last_observation))


def _holds_unfiltered(algorithm: Any) -> bool:
    return getattr(algorithm.config, "replays_unfiltered", False)


def _conversion(algorithm: Any, is_unfiltered: bool) -> Conversion | None:
    """From the saved observations to those that this job's buffer holds."""
    statistics = algorithm.env_runner.filter
    if statistics is None or is_unfiltered == _holds_unfiltered(algorithm):
        return None
    convert: Conversion = statistics.normalised if is_unfiltered else statistics.restored
    return convert


def _convert_arrays(state: dict[str, Any], convert: Conversion) -> None:
    for policy, own in state.get(BY_POLICY, {DEFAULT_POLICY: state}).items():
        if own["columns"]:
            own["columns"]["observations"] = convert(own["columns"]["observations"], policy)
            for row, observation in own["last_observations"].items():
                own["last_observations"][row] = convert(observation[None], policy)[0]


def _kind(algorithm: Any) -> tuple[str, int]:
    settings = algorithm.config.replay_buffer_config
    prefix = "Hindsight" if getattr(algorithm.config, "hindsight_replay", False) else ""
    return prefix + settings["type"], settings["capacity"]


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


def _fill_from_episodes(
    buffer: PolicyReplays,
    state: Mapping[str, Any],
    modules: Mapping[str, Any],
    convert: Conversion | None,
) -> None:
    episode_class = SingleAgentEpisode if set(modules) == {DEFAULT_POLICY} else MultiAgentEpisode
    for episode in map(episode_class.from_state, state["episodes"]):
        for policy, experience in batch_of([episode], modules).by_policy.items():
            if convert:
                experience = replace(
                    experience,
                    observations=convert(experience.observations, policy),
                    last_observations=convert(experience.last_observations, policy),
                )
            # No later step will continue it.
            buffer[policy].add(replace(experience, truncated=~experience.terminated))
