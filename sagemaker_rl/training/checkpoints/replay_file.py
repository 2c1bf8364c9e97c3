"""Saves a replay buffer, and restores it on either path, into a buffer of any type and size.

Priorities start afresh where its episodes are added anew.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from ray import cloudpickle
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from sagemaker_rl.algorithms.engine.policy_replays import BY_POLICY, PolicyReplays
from sagemaker_rl.algorithms.engine.replay import episodes_in
from sagemaker_rl.algorithms.engine.replay_frames import with_whole_observations
from sagemaker_rl.algorithms.engine.rllib_episodes import batch_of
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array

_MAPPING = "policy_mapping_fn"
_HINDSIGHT = "Hindsight"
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
    is_engines = isinstance(buffer, PolicyReplays)
    convert = _conversion(algorithm, state.pop(_UNFILTERED, False))
    if convert and "episodes" not in state:
        _convert_arrays(state, convert)
    if "episodes" in state:
        if not is_engines and kind == _kind(algorithm):
            buffer.set_state(state)
            return
        is_single = set(algorithm.env_runner.modules) == {DEFAULT_POLICY}
        episode_class = SingleAgentEpisode if is_single else MultiAgentEpisode
        _fill(algorithm, list(map(episode_class.from_state, state["episodes"])), convert)
    elif is_engines and kind[0].startswith(_HINDSIGHT) == _has_hindsight(algorithm):
        buffer.set_state(state)
    elif BY_POLICY in state or "states" in state["columns"]:
        print(
            "RLlib's own path cannot read this replay buffer, so a new one is filled for "
            "`learning_starts` steps before learning goes on."
        )
        steps = algorithm.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME))
        vars(algorithm.config)["num_steps_sampled_before_learning_starts"] += steps
    else:
        pieces = episodes_in(with_whole_observations(state, kind[1]))
        _fill(algorithm, [_as_episode(*piece) for piece in pieces], None)


def _has_hindsight(algorithm: Any) -> bool:
    return getattr(algorithm.config, "hindsight_replay", False)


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
    prefix = _HINDSIGHT if _has_hindsight(algorithm) else ""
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


def _fill(algorithm: Any, episodes: list[Any], convert: Conversion | None) -> None:
    buffer = algorithm.local_replay_buffer
    if not isinstance(buffer, PolicyReplays):
        # Only the newest, since RLlib goes through its whole buffer to evict an episode.
        later_steps = np.cumsum([0, *map(len, reversed(episodes))])[:-1]
        for episode in episodes[int((later_steps >= buffer.capacity).sum()) :]:
            buffer.add(episode)
        return
    modules = algorithm.env_runner.modules
    for episode in episodes:
        for policy, experience in batch_of([episode], modules).by_policy.items():
            if convert:
                experience = replace(
                    experience,
                    observations=convert(experience.observations, policy),
                    last_observations=convert(experience.last_observations, policy),
                )
            # No later step will continue it.
            buffer[policy].add(replace(experience, truncated=~experience.terminated))
