"""Envs of any spaces whose observations and rewards are noise."""

import copy

import gymnasium
import numpy as np

Box = gymnasium.spaces.Box
Discrete = gymnasium.spaces.Discrete
VECTOR = Box(-1, 1, (3,))
IMAGE = Box(0, 255, (12, 12, 3), np.uint8)
REALS = Box(-2, 3, (2,))
MASKED = gymnasium.spaces.Dict({"seen": VECTOR, "action_mask": gymnasium.spaces.MultiBinary(4)})


def noise_env(observation_space, action_space):
    class Noise(gymnasium.Env):
        """Episodes of 7 steps, which end in turn by termination and by truncation."""

        def __init__(self, config=None):
            self.observation_space = copy.deepcopy(observation_space)
            self.action_space = action_space
            self.observation_space.seed(0)
            self.steps = 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self._observe(), {}

        def step(self, action):
            assert action in self.action_space
            assert (
                not isinstance(self.seen, dict)
                or self.seen["action_mask"][action]
                or not any(self.seen["action_mask"])
            )
            self.steps += 1
            return (
                self._observe(),
                3 * self.np_random.normal(),
                self.steps % 14 == 7,
                self.steps % 14 == 0,
                {},
            )

        def _observe(self):
            self.seen = self.observation_space.sample()
            return self.seen

    return Noise
