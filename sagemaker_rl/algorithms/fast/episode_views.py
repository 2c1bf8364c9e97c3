"""RLlib's episode objects, kept up only when there are callbacks to show them to."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sagemaker_rl.experience import Array


class EpisodeViews:
    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._episodes: list[Any] = [None] * runner.num_envs

    def start(self, index: int, observation: Array, info: Any) -> None:
        self._runner._new_episode(index, self._episodes)
        self._episodes[index].add_env_reset(observation, info)
        self._call("on_episode_start", index)

    def step(self, index: int, action: Any, result: tuple[Any, ...], outputs: Mapping[str, Any]) -> None:
        observation, reward, terminated, truncated, info = result
        episode = self._episodes[index]
        episode.add_env_step(
            observation, action, reward, info, terminated=terminated, truncated=truncated, extra_model_outputs=outputs
        )
        self._call("on_episode_step", index)
        if episode.is_done:
            self._call("on_episode_end", index)
            self._runner._ongoing_episodes_for_metrics.pop(episode.id_, None)

    def _call(self, hook: str, index: int) -> None:
        self._runner._make_on_episode_callback(hook, index, self._episodes)
