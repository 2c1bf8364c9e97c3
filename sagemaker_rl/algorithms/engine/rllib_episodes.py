"""Reads RLlib's episodes as `Experience`: those that it sampled, or that its replay buffer held."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array, Batch, Experience


def batch_of(
    episodes: Iterable[SingleAgentEpisode | MultiAgentEpisode], modules: Mapping[str, Any]
) -> Batch:
    memories = {policy: Memory.of(module) for policy, module in modules.items()}
    parts = []
    for episode in episodes:
        if isinstance(episode, MultiAgentEpisode):
            agents = episode.agent_episodes.items()
            lanes = [(episode.module_for(agent), str(agent), own) for agent, own in agents]
        else:
            lanes = [(DEFAULT_POLICY, "", episode)]
        parts.append(Batch({}, len(episode)))
        for policy, agent, own in lanes:
            if len(own) and policy in modules:
                fragment = _fragment(own, hash((episode.id_, agent)), memories[policy])
                parts.append(Batch({policy: fragment}, 0))
    return Batch.joined(parts)


def _fragment(episode: SingleAgentEpisode, episode_id: int, memory: Memory | None) -> Experience:
    if not episode.is_numpy:
        episode.to_numpy()
    steps = len(episode)
    observations = np.asarray(episode.get_observations())
    outputs = np.zeros((steps, 0), np.float32)
    if Columns.ACTION_DIST_INPUTS in episode.extra_model_outputs:
        outputs = np.asarray(
            episode.get_extra_model_outputs(Columns.ACTION_DIST_INPUTS), np.float32
        )
    states = _states(episode, memory) if memory else None
    return Experience(
        observations=observations[:-1],
        actions=action_rows(episode.get_actions(), steps),
        rewards=np.asarray(episode.get_rewards(), np.float32),
        outputs=outputs,
        lengths=np.array([steps]),
        last_observations=observations[-1:],
        terminated=np.array([episode.is_terminated]),
        truncated=np.array([episode.is_truncated]),
        episode_ids=np.array([episode_id]),
        states=None if states is None else states[:-1],
        last_states=None if states is None else states[-1:],
    )


def action_rows(actions: Any, steps: int) -> Array:
    if isinstance(actions, np.ndarray):
        return actions.astype(np.float32 if actions.dtype.kind == "f" else np.int64)
    leaves = [np.reshape(leaf, (steps, -1)) for leaf in tree.flatten(actions)]
    return np.concatenate(leaves, axis=1, dtype=np.float32)


def _states(episode: SingleAgentEpisode, memory: Memory) -> Array:
    """Before each step, and after the last."""
    after = episode.extra_model_outputs[Columns.STATE_OUT]
    first = memory.initial[None]
    if after.lookback:
        first = memory.packed(after.get(-1, neg_index_as_lookback=True)).numpy()
    return np.concatenate([first, memory.packed(after.get()).numpy()], dtype=np.float32)
