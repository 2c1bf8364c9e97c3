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
