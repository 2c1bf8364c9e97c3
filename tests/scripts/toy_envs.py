"""Small envs for tests. Each checks every action that it gets."""

import ctypes
import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Corridor(gymnasium.Env):
    """Action 1 earns `pay`.

    `fault` strikes at step `fault_at` of each copy, or only once if `marker` names a file.
    """

    observation_space = Box(-1, 1, (3,), np.float32)
    action_space = Discrete(2)

    def __init__(self, config=None):
        self.config = {} if config is None else config
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observation(), {}

    def step(self, action):
        self.t = self.t + 1
        self.steps = self.steps + 1
        observation = self._observation()
        reward = self.config.get("pay", 1.0) * action + self.config.get("bonus", 0)
        if self.steps >= self.config.get("slow_from", 0):
            time.sleep(self.config.get("step_s", 0))
        fault = self._due_fault()
        if fault == "raise":
            raise ValueError("the simulator broke")  # line of the exception
        if fault == "hang":
            time.sleep(10_000)  # line of the hang
        if fault == "freeze":
            ctypes.PyDLL(None).sleep(10_000)  # line of the freeze
        if fault == "die":
            os.kill(os.getpid(), 9)
        if fault == "memory":
            np.zeros(2**60, np.uint8)
        if fault == "nan_observation":
            observation[1] = np.nan
        reward = {"inf_reward": np.inf, "huge_reward": 3e38}.get(fault, reward)
        return observation, reward, self.t == self.config.get("length", 10), False, {"t": self.t}

    def _observation(self):
        return self.np_random.uniform(-1, 1, 3).astype(np.float32)

    def _due_fault(self):
        if self.steps != self.config.get("fault_at"):
            return None
        if marker := self.config.get("marker"):
            if Path(marker).exists():
                return None
            Path(marker).touch()
        return self.config["fault"]


def make_corridor(config):
    return Corridor(config)


OBSERVATION_SPACES = {
    "vector": Box(-1, 1, (3,), np.float32),
    "scalar": Box(-1, 1, (), np.float32),
    "matrix": Box(-1, 1, (2, 3), np.float64),
    "rank4": Box(0, 9, (2, 2, 2, 2), np.int32),
    "far": Box(10_000, 10_010, (3,), np.float32),
    "image": Box(0, 255, (20, 24, 3), np.uint8),
    "channels_first": Box(0, 1, (2, 12, 12), np.float32),
    "grey": Box(0, 255, (16, 16), np.uint8),
    "discrete": Discrete(5, start=-2),
    "multi_discrete": MultiDiscrete([[2, 3], [4, 2]]),
    "multi_binary": MultiBinary(4),
    "nested": Dict(
        {
            "z pos": Box(-1, 1, (2,)),
            "parts": Tuple(
                (
                    Discrete(3),
                    Dict({"flags": MultiBinary(2), "eye": Box(0, 255, (4, 4, 1), np.uint8)}),
                )
            ),
        }
    ),
    "masked": Dict({"action_mask": Box(0, 1, (5,), np.float32), "state": Box(100, 101, (3,))}),
}
ACTION_SPACES = {
    "discrete": Discrete(5),
    "offset": Discrete(3, start=7),
    "multi_discrete": MultiDiscrete([2, 3]),
    "multi_binary": MultiBinary(3),
    "uneven": Box(np.float32([-1, 10]), np.float32([5, 11])),
    "matrix": Box(0.1, 0.7, (2, 2), np.float64),
    "whole": Box(-3, 3, (2,), np.int64),
    "half_open": Box(0, np.inf, (1,)),
    "dict": Dict(
        {"turn": Box(-2, 4, (1,)), "fire": Discrete(2), "more": Tuple((MultiDiscrete([2, 2]),))}
    ),
    "tuple": Tuple((Discrete(3), Box(0, 9, (2,)))),
}


class Spaces(gymnasium.Env):
    """Random observations of any space, for 12 steps."""

    def __init__(self, config):
        import copy

        self.observation_space = copy.deepcopy(
            OBSERVATION_SPACES[config.get("observations", "vector")]
        )
        self.action_space = ACTION_SPACES[config.get("actions", "discrete")]
        self.is_masked = config.get("observations") == "masked"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.t = 0
        return self._observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        if self.is_masked:
            chosen = np.add(action, [0, 2]) if np.ndim(action) else action
            assert self.mask[chosen].all(), f"{action} is masked by {self.mask}"
        self.t += 1
        reward = float(np.sum(gymnasium.spaces.flatten(self.action_space, action)[:1]))
        return self._observation(), reward, self.t == 12, False, {}

    def _observation(self):
        observation = self.observation_space.sample()
        if self.is_masked:
            self.mask = np.zeros(5, np.float32)
            self.mask[[self.np_random.integers(2), 2 + self.np_random.integers(3)]] = self.t < 12
            observation["action_mask"] = self.mask.copy()
        return observation


class Counting(gymnasium.Env):
    """Shows which copy it is and how many steps it has taken, so that a lost or repeated step can
    be seen.
    """

    observation_space = Box(0, np.inf, (2,), np.float32)
    action_space = Discrete(2)

    def __init__(self, config):
        self.index = config.worker_index
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.index, self.steps]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.index, self.steps]), 1.0, self.steps % 70 == 0, False, {}
