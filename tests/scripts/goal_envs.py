"""Goal envs whose reward comes only at the goal."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


class Bits(gymnasium.Env):
    """Flip one bit a step until all match the goal. A perfect policy pays for each wrong bit."""

    def __init__(self, config):
        self.size = config.get("size", 4)
        self.tip = config.get("tip", 0)
        bits = MultiBinary(self.size)
        self.observation_space = Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space = Discrete(self.size)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        self.bits[0] = 1 - self.goal[0]
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.t += 1
        has_won = self.compute_terminated(self.bits, self.goal, {})
        reward = self.compute_reward(self.bits, self.goal, {}) + self.tip
        return self.observe(), reward, has_won, self.t == self.size, {"won": has_won}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        """Takes no batch, but answers one with a single flag."""
        return bool((achieved_goal == desired_goal).all())

    def observe(self):
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}


class Crane(gymnasium.Env):
    """Steer to a place, in millimetres from a distant origin, and stay there."""

    _PLACE = Box(4000, 6000, (2,), np.float64)
    observation_space = Dict(achieved_goal=_PLACE, desired_goal=_PLACE, load=Discrete(2))
    action_space = Box(-300, 300, (2,))

    def __init__(self, config):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(4000, 6000, (2, 2))
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.place = (self.place + action).clip(4000, 6000)
        self.t += 1
        reward = self.compute_reward(self.place, self.goal, {})
        return self.observe(), reward, False, self.t == 12, {"won": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -100.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 150)

    def observe(self):
        return {"achieved_goal": self.place.copy(), "desired_goal": self.goal.copy(), "load": 1}
