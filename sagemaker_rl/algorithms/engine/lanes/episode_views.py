"""RLlib's episode objects, kept up only when there are callbacks to show them to.

The callbacks may change them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array, Experience
from sagemaker_rl.experience.lanes.interface import Acted

Fragment = tuple[Any, int]
"""An episode, and how many of its latest steps are meant."""


class EpisodeViews:
    def __init__(self, runner: Any, actor_of: Callable[[str], Actor]) -> None:
        self._runner = runner
        self._actor_of = actor_of
        self._episodes: list[Any] = [None] * runner.num_envs
        self._fragments: list[list[Fragment]] = [[] for _ in self._episodes]
        self._log_probabilities: list[list[float]] = [[] for _ in self._episodes]
        # What each env's callbacks were shown, by open fragment and by closed one.
        self._observations: list[list[Array]] = [[] for _ in self._episodes]
        self._closed_observations: list[list[list[Array]]] = [[] for _ in self._episodes]
        self._open_steps = [0] * runner.num_envs

    def start(self, index: int, observation: Array, info: Any) -> None:
        self._runner._new_episode(index, self._episodes)
        observation = self._shown(observation)
        self._episodes[index].add_env_reset(observation.copy(), info)
        self._observations[index] = [observation]
        self._call("on_episode_start", index)

    def described(self, acted: Acted) -> list[dict[str, Any]]:
        """For each lane, what goes into its episode's `extra_model_outputs`."""
        columns = self._actor_of(DEFAULT_POLICY).described(acted.outputs, acted.actions)
        rows = range(len(acted.actions))
        return [{name: column[row] for name, column in columns.items()} for row in rows]

    def step(
        self, index: int, action: Any, result: tuple[Any, ...], outputs: Mapping[str, Any]
    ) -> tuple[bool, bool]:
        """Returns whether the episode is terminated and truncated, once the callbacks have had
        their say.
        """
        observation, reward, terminated, truncated, info = result
        observation = self._shown(observation)
        self._open_steps[index] += 1
        episode = self._episodes[index]
        ends = {"terminated": terminated, "truncated": truncated}
        episode.add_env_step(
            observation.copy(), action, reward, info, **ends, extra_model_outputs=outputs
        )
        self._observations[index].append(observation)
        if Columns.ACTION_LOGP in outputs:
            self._log_probabilities[index].append(outputs[Columns.ACTION_LOGP])
        self._call("on_episode_step", index)
        if episode.is_done or terminated or truncated:
            self._call("on_episode_end", index)
            self._runner._ongoing_episodes_for_metrics.pop(episode.id_, None)
            self._close_fragment(index)
            return episode.is_terminated, episode.is_truncated or not episode.is_terminated
        return False, False

    def _close_fragment(self, index: int) -> None:
        length = self._open_steps[index]
        self._open_steps[index] = 0
        episode = self._episodes[index]
        self._fragments[index].append((episode, length))
        self._closed_observations[index].append(self._observations[index])
        self._observations[index] = self._observations[index][-1:]
        shown = self._log_probabilities[index]
        self._log_probabilities[index] = []
        if shown:
            self._check_log_probabilities(episode, shown)

    def _check_log_probabilities(self, episode: Any, shown: list[float]) -> None:
        steps = slice(-len(shown), None)
        left = np.array(episode.get_extra_model_outputs(Columns.ACTION_LOGP, steps))
        if np.array_equal(shown, left, equal_nan=True):
            return
        outputs = np.array(episode.get_extra_model_outputs(Columns.ACTION_DIST_INPUTS, steps))
        actions = np.array(episode.get_actions(steps))
        ours = self._actor_of(DEFAULT_POLICY).described(outputs, actions)[Columns.ACTION_LOGP]
        if not ((left == shown) | np.isclose(left, ours, atol=1e-4)).all():
            raise UserError(
                "A callback changes `action_logp`, which the fast path works out anew from the "
                "action and `action_dist_inputs`. Change those, or set `rl.launcher.fast` to false."
            )

    def as_left_by_callbacks(self, played: Experience) -> Experience:
        """`played` holds the steps since the last call, env by env."""
        for index, steps in enumerate(self._open_steps):
            if steps:
                self._close_fragment(index)
        fragments = [fragment for own in self._fragments for fragment in own]
        shown = [observations for own in self._closed_observations for observations in own]
        self._fragments = [[] for _ in self._episodes]
        self._closed_observations = [[] for _ in self._episodes]
        left = _as_left(fragments, played)
        # Callbacks see an observation before the filter has counted it, so it is not quite the one
        # that was acted on.
        before = [row for own in shown for row in own[:-1]]
        last = [own[-1] for own in shown]
        return replace(
            left,
            observations=self._changed(played.observations, before, left.observations),
            last_observations=self._changed(played.last_observations, last, left.last_observations),
        )

    def _changed(self, played: Array, shown: list[Array], left: Array) -> Array:
        is_same = np.array(shown) == left
        if self._runner.filter and self._runner.config.replays_unfiltered:
            left = self._runner.filter.restored(left)
        return np.where(is_same, played, left)

    def _shown(self, observation: Array) -> Array:
        statistics = self._runner.filter
        return statistics.normalised(observation[None])[0] if statistics else observation

    def _call(self, hook: str, index: int) -> None:
        self._runner._make_on_episode_callback(hook, index, self._episodes)


def _as_left(fragments: Sequence[Fragment], played: Experience) -> Experience:
    """`played` is the same steps as the envs gave them, with the types and the ends to keep."""
    observations = []
    actions = []
    rewards = []
    outputs = []
    last_observations = []
    for episode, length in fragments:
        *before, last = episode.get_observations(slice(-length - 1, None))
        steps = slice(-length, None)
        observations += before
        last_observations.append(last)
        actions += list(episode.get_actions(steps))
        rewards += list(episode.get_rewards(steps))
        if Columns.ACTION_DIST_INPUTS in episode.extra_model_outputs:
            outputs += list(episode.get_extra_model_outputs(Columns.ACTION_DIST_INPUTS, steps))
    return replace(
        played,
        observations=np.array(observations, played.observations.dtype),
        actions=np.array(actions, played.actions.dtype),
        rewards=np.array(rewards, np.float32),
        outputs=np.array(outputs, np.float32) if outputs else played.outputs,
        last_observations=np.array(last_observations, played.observations.dtype),
    )
