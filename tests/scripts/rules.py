"""An env of known value that takes the stored CartPole model, and baselines for it."""

import os
import time

import gymnasium
import numpy as np


class Shop(gymnasium.Env):
    """Each day pays the luck of the episode, whose mean is 100, and action 1 pays `bonus` more."""

    observation_space = gymnasium.spaces.Box(-1, 1, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, days=1, bonus=0.0, step_s=0.0, fault=None):
        self.days = days
        self.bonus = bonus
        self.step_s = step_s
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.luck = self.np_random.normal(100, 30)
        return self.observe(), {}

    def step(self, action):
        time.sleep(self.step_s)
        if self.fault == "die":
            os._exit(1)
        if self.fault == "raise":
            raise KeyError("the till broke")
        self.day += 1
        info = {"day": np.int64(self.day), "sales": {"bonus": action}, "pid": os.getpid()}
        info |= {"weather": "fine"}
        return self.observe(), self.luck + self.bonus * action, self.day == self.days, False, info

    def observe(self):
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)


def never(observation):
    return 0


def always(observation):
    return 1


def broken(observation):
    return 1 // 0  # line of the fault


class FirstDayOnly:
    def __init__(self):
        self.days = 0

    def __call__(self, observation):
        self.days += 1
        return self.days == 1
