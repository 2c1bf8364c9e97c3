"""Multi-agent envs of each API. Every agent earns 1 for each action that it takes."""

import gym
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class Parallel(pettingzoo.ParallelEnv):
    """Two walkers, one of which leaves early, and a flyer with other spaces."""

    metadata = {}
    render_mode = None
    possible_agents = ["walker_0", "walker_1", "flyer"]

    def observation_space(self, agent):
        return Box(50, 51, (2,)) if agent == "flyer" else Discrete(4)

    def action_space(self, agent):
        return Box(2, 3, (1,)) if agent == "flyer" else Discrete(3)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.t = 0
        return {a: self.observation_space(a).sample() for a in self.agents}, {
            a: {} for a in self.agents
        }

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.t += 1
        terminated = {agent: agent == "walker_1" and self.t == 3 for agent in actions}
        self.agents = [agent for agent in actions if not terminated[agent] and self.t < 6]
        observations = {agent: self.observation_space(agent).sample() for agent in actions}
        truncated = dict.fromkeys(actions, self.t == 6)
        infos = {agent: {} for agent in actions}
        return observations, dict.fromkeys(actions, 1), terminated, truncated, infos


class Turns(pettingzoo.AECEnv):
    """Two players take the six stones in turn. A stone that is gone is masked."""

    metadata = {}
    possible_agents = ["white", "black"]

    def observation_space(self, agent):
        return Dict(observation=Box(0, 1, (2, 3), np.int8), action_mask=MultiBinary(6))

    def action_space(self, agent):
        return Discrete(6)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.agent_selection = "white"
        self.stones = np.ones(6, np.int8)
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return {"observation": self.stones.reshape(2, 3), "action_mask": self.stones}

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent]:
            return self._was_dead_step(action)
        assert self.stones[action]
        self.stones[action] = 0
        self._cumulative_rewards[agent] = 1
        self.terminations = dict.fromkeys(self.agents, not self.stones.any())
        self.agent_selection = "black" if agent == "white" else "white"


class Old(MultiAgentEnv):
    """Four values, numbered agents, and no spaces: the script's policies give those."""

    SPACES = (gym.spaces.Box(0, 1, (2,)), gym.spaces.Discrete(2))

    def __init__(self):
        self.t = 0

    def reset(self):
        self.t = 0
        return {0: np.random.rand(2)}

    def step(self, actions):
        self.t += 1
        observations = {agent: np.random.rand(2) for agent in (0, 1)}
        return observations, dict.fromkeys(actions, 1), {"__all__": self.t == 5}, {}


class Road(MultiAgentEnv):
    """Six vehicles enter one by one under new ids, and each stays for three steps.

    A car is paid for naming its light, and a bus for naming the other, so 18 is the best score.
    """

    observation_space = action_space = Discrete(2)

    def __init__(self, config):
        super().__init__()
        self.kinds = config.get("kinds", ["car"])
        self.serial = 1000 * config.worker_index + config.get("first", 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ages = {}
        return self.look([]), {}

    def look(self, names):
        if len(self.ages) < 6:
            self.serial += 1
            names = [*names, f"{self.kinds[self.serial % len(self.kinds)]}_{self.serial}"]
            self.ages[names[-1]] = 0
        self.lights = {name: int(self.np_random.integers(2)) for name in names}
        return dict(self.lights)

    def step(self, actions):
        rewards = {}
        for name, action in actions.items():
            self.ages[name] += 1
            rewards[name] = float((action == self.lights[name]) == name.startswith("car"))
        ends = {name: self.ages[name] == 3 for name in actions}
        ends["__all__"] = len(self.ages) == 6 and min(self.ages.values()) == 3
        return self.look(list(actions)), rewards, ends, {"__all__": False}, {}


class Relay(MultiAgentEnv):
    """Three players act in turn, and see the time. Each step pays the time to all who have acted.

    `a` leaves with no last observation, and a time limit ends the others while `b` waits.
    """

    def __init__(self, config=None):
        self.agents = self.possible_agents = ["a", "b", "c"]
        self.observation_spaces = dict.fromkeys(self.agents, Discrete(9))
        self.action_spaces = dict.fromkeys(self.agents, Discrete(2))
        super().__init__()

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"a": 0}, {}

    def step(self, actions):
        self.t += 1
        paid = "abc"[: self.t] if self.t <= 4 else "bc"
        terminated = {"a": self.t == 4} if self.t <= 4 else {}
        observations = {"abcabcc"[self.t]: self.t}
        truncated = {"__all__": self.t == 6}
        return observations, dict.fromkeys(paid, self.t), terminated, truncated, {}
