"""Envs with no chance in them, whose return changes with any one action."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.env.multi_agent_env import MultiAgentEnv

LENGTH = 20


class Course(gymnasium.Env):
    """Pays for pointing at the largest of three numbers, and a little for each action by its step.

    `offset` moves the numbers far from zero, `masked` forbids one action a step, and `real` makes
    actions a Box.
    """

    def __init__(self, config=None):
        self.config = dict(config or {})
        numbers = Box(-1000, 1000, (3,))
        masked = Dict({"action_mask": MultiBinary(3), "numbers": numbers})
        self.observation_space = masked if self.config.get("masked") else numbers
        self.action_space = Box(-2, 3, (3,)) if self.config.get("real") else Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self._observation(), {}

    def step(self, action):
        if self.config.get("real"):
            reward = -float(np.abs(action - self.numbers).sum())
        else:
            assert self.mask[action] or not self.config.get("masked")
            reward = float(action == self.numbers.argmax()) + 0.01 * action * np.sqrt(self.t + 2)
        self.t += 1
        return self._observation(), reward, self.t == self.config.get("length", LENGTH), False, {}

    def _observation(self):
        self.numbers = np.sin(np.float32([1.1, 2.3, 3.7]) * (self.t + 1))
        self.mask = np.int8(np.arange(3) != self.t % 3)
        shown = self.numbers + np.float32(self.config.get("offset", 0))
        return {"action_mask": self.mask, "numbers": shown} if self.config.get("masked") else shown


class TwoCourses(MultiAgentEnv):
    """An agent on each, with numbers of its own range."""

    def __init__(self, config=None):
        super().__init__()
        self.courses = {
            "near": Course({**config, "offset": 5}),
            "far": Course({**config, "offset": 100}),
        }
        self.agents = self.possible_agents = list(self.courses)
        self.observation_spaces = {
            agent: course.observation_space for agent, course in self.courses.items()
        }
        self.action_spaces = {agent: course.action_space for agent, course in self.courses.items()}

    def reset(self, *, seed=None, options=None):
        return {agent: course.reset()[0] for agent, course in self.courses.items()}, {}

    def step(self, actions):
        steps = {agent: self.courses[agent].step(action) for agent, action in actions.items()}
        observations, rewards = (
            {agent: step[part] for agent, step in steps.items()} for part in (0, 1)
        )
        return observations, rewards, {"__all__": steps["near"][2]}, {"__all__": False}, {}


def dose_env(action_space, best):
    class Dose(gymnasium.Env):
        """One step, which pays for being near `best`."""

        observation_space = Box(0, 1, (1,))

        def __init__(self, config=None):
            self.action_space = action_space

        def reset(self, *, seed=None, options=None):
            return [0.5], {}

        def step(self, action):
            assert action in action_space
            distance = np.abs(gymnasium.spaces.flatten(action_space, action) - best).sum()
            return [0.5], -float(distance), True, False, {}

    return Dose
