"""One-step problems in the forms that people give them. A perfect policy earns 1 an episode."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

QUICK = {"lr": 0.01, "train_batch_size": 200, "minibatch_size": 50, "num_epochs": 6, "gamma": 0}


class Market(gymnasium.Env):
    """Buy (1) below `level`. The price is within `spread` of it, and the reward is `pay`."""

    action_space = Discrete(2)

    def __init__(self, level=1000, spread=50, dtype="float32", given=None, pay=1, keyed=False):
        self.level, self.spread, self.pay, self.keyed = level, spread, pay, keyed
        self.given = given or dtype
        space = Box(0, 2 * level + 1, (1,), np.dtype(dtype).type)
        self.observation_space = Dict(day=Discrete(2), price=space) if keyed else space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        gap = self.spread * self.np_random.uniform(0.3, 1)
        self.price = np.array([self.level + gap * (1 - 2 * self.side)]).astype(self.given)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), self.pay * float(action == self.side), True, False, {}

    def observe(self):
        return {"day": 0, "price": self.price} if self.keyed else self.price


class Shelf(gymnasium.Env):
    """Two of four items are in stock, and only the mask shows which. Any other raises."""

    def __init__(self, form="method", pair=False, image=False, steps=3):
        self.form, self.pair, self.steps = form, pair, steps
        self.action_space = MultiDiscrete([4, 4]) if pair else Discrete(4)
        self.seen = Box(0, 255, (8, 8, 3), np.uint8) if image else Box(0, 1, (2,))
        mask = Box(0, 1, (8 if pair else 4,), np.int8)
        self.observation_space = {
            "plural": Dict(seen=self.seen, action_masks=mask),
            "nested": Dict(obs=Dict(seen=self.seen, action_mask=mask)),
            "info_dict": Dict(seen=self.seen),
        }.get(form, self.seen)
        if form == "method":
            self.action_masks = lambda: self.legal.ravel().astype(bool).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.restock()

    def step(self, action):
        for row, own in zip(self.legal, np.ravel(action), strict=True):
            assert row[own], "a masked action was taken"
        self.t += 1
        observation, info = self.restock()
        return observation, 1 / self.steps, self.t == self.steps, False, info

    def restock(self):
        rows = np.int8([[1, 1, 0, 0]] * (2 if self.pair else 1))
        self.legal = self.np_random.permuted(rows, axis=1)
        seen = np.ones(self.seen.shape, self.seen.dtype)
        observation = {
            "plural": {"seen": seen, "action_masks": self.legal.ravel()},
            "nested": {"obs": {"seen": seen, "action_mask": self.legal.ravel()}},
            "info_dict": {"seen": seen},
        }.get(self.form, seen)
        mask = tuple(self.legal) if self.pair else self.legal[0]
        return observation, {"action_mask": mask} if self.form.startswith("info") else {}


class Both(pettingzoo.ParallelEnv):
    """Two agents, each in an env of its own."""

    metadata = {}
    render_mode = None
    possible_agents = ["first", "second"]

    def __init__(self, make):
        self.own = {agent: make() for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = [None, None] if seed is None else [seed, seed + 1]
        results = [env.reset(seed=own) for env, own in zip(self.own.values(), seeds, strict=True)]
        return tuple(dict(zip(self.agents, own, strict=True)) for own in zip(*results, strict=True))

    def step(self, actions):
        results = {agent: self.own[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not result[2]]
        return tuple({agent: own[index] for agent, own in results.items()} for index in range(5))


class Drift(gymnasium.Env):
    """A coloured bar moves a step to one side, which the second action must name.

    No single frame shows the side, so only a stack of them beats 0.5.
    """

    observation_space = Box(0, 255, (20, 32, 3), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.place = self.np_random.integers(2, size=2).tolist()
        self.t = 0
        return self.frame(self.place + 2 * self.side - 1), {}

    def step(self, action):
        self.t += 1
        reward = float(self.t == 2 and action == self.side)
        return self.frame(self.place), reward, self.t == 2, False, {}

    def frame(self, place):
        frame = np.zeros((20, 32, 3), np.uint8)
        frame[:, 8 * place + 8 : 8 * place + 16] = (250, 200, 30)
        return frame


def vector_of(make, mode="NextStep", copies=3):
    return gymnasium.vector.SyncVectorEnv([make] * copies, autoreset_mode=mode)
