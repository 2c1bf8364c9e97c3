"""`gym.wrappers.Monitor`, which films episodes."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gym

from sagemaker_rl.envs.multi_agent import adapter_for
from sagemaker_rl.envs.video import VideoRecorder


class Monitor(gym.Wrapper):
    def __init__(
        self,
        env: Any,
        directory: str | os.PathLike[str],
        video_callable: Callable[[int], bool] | bool | None = None,
        *_: Any,
        **__: Any,
    ) -> None:
        """Of the other arguments, `force` cleared the folder. We leave its files alone."""
        super().__init__(env)
        self._folder = Path(directory)
        self._is_filmed = gym.wrappers.capped_cubic_video_schedule
        if video_callable is not None:
            self._is_filmed = video_callable if callable(video_callable) else lambda _: False
        self._recorder = VideoRecorder(adapter_for(env, None))
        self._rewards: list[list[float]] = []

    def reset(self, **options: Any) -> Any:
        self._recorder.finish()
        observation = self.env.reset(**options)
        episode = len(self._rewards)
        self._rewards.append([])
        if self._is_filmed(episode):
            self._recorder.start(self._folder / f"openaigym.video.{os.getpid()}.{episode:06d}.mp4")
        return observation

    def step(self, action: Any) -> Any:
        observation, reward, done, info = self.env.step(action)
        self._rewards[-1].append(reward)
        self._recorder.capture()
        if done:
            self._recorder.finish()
        return observation, reward, done, info

    def close(self) -> None:
        self._recorder.finish()
        self.env.close()

    def get_episode_rewards(self) -> list[float]:
        return list(map(sum, self._rewards))

    def get_episode_lengths(self) -> list[int]:
        return list(map(len, self._rewards))
