"""The envs and networks that users bring, for our side and the peer's alike."""

from __future__ import annotations

import time
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pettingzoo
import torch
from torch import nn

AGENTS = 8


class Encoder(nn.Sequential):
    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        first = (nn.Linear(observation_space.shape[0], 64), nn.LayerNorm(64), nn.GELU())
        super().__init__(*first, nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())


class NatureCNN(nn.Module):
    """The same layers as in Stable-Baselines3's `CnnPolicy`."""

    def __init__(self, observation_space: gymnasium.spaces.Box) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(4, 32, 8, 4),
            nn.ReLU(),
            nn.Conv2d(32, 64, 4, 2),
            nn.ReLU(),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(3136, 512),
            nn.ReLU(),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.layers(images)


class Waiting(gymnasium.Wrapper):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1", disable_env_checker=True))

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


class Pixels(gymnasium.Env):
    """Stacks of four frames of noise, in episodes of 200 steps."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)
    _frames = np.random.default_rng(0).integers(256, size=(204, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._frames[:4], {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        frames = self._frames[self._steps : self._steps + 4]
        return frames, float(action == 0), self._steps == 200, False, {}


class Agent(gymnasium.Env):
    """One of `Agents`, which is how the peer gets them."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)
    _observations = np.random.default_rng(0).uniform(-1, 1, (101, 4)).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._observations[0], {}

    def step(self, action: Any) -> Any:
        reward = float(action == (self._observations[self._steps, 0] > 0))
        self._steps += 1
        return self._observations[self._steps], reward, self._steps == 100, False, {}


class Agents(pettingzoo.ParallelEnv):
    metadata: ClassVar[dict[str, Any]] = {}
    possible_agents: ClassVar[list[str]] = [f"agent_{index}" for index in range(AGENTS)]

    def __init__(self) -> None:
        self._own = {name: Agent() for name in self.possible_agents}

    def observation_space(self, agent: str) -> Any:
        return Agent.observation_space

    def action_space(self, agent: str) -> Any:
        return Agent.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents = list(self.possible_agents)
        observations = {name: own.reset()[0] for name, own in self._own.items()}
        return observations, {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> Any:
        results = [self._own[name].step(action) for name, action in actions.items()]
        columns = tuple(dict(zip(actions, own, strict=True)) for own in zip(*results, strict=True))
        self.agents = [name for name in actions if not columns[2][name]]
        return columns
