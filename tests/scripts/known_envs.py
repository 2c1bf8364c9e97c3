"""Small problems whose best policy is known. Each agent of a perfect policy earns 1 an episode."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple

ACTIONS = {
    "discrete": Discrete(2),
    "box": Box(-1, 1, (1,)),
    "dict": Dict(pick=Discrete(2), lean=Tuple((Box(-1, 1, (1,)), Discrete(2)))),
}


class Cue(gymnasium.Env):
    """The first observation shows a side, and the last action must name it.

    With `delay`, the observations between show nothing, so only a policy with memory beats 0.5.
    With `masked`, a third action is never allowed. With `image`, the side is a picture's bright
    half.
    """

    def __init__(self, config):
        self.delay = config.get("delay", 0)
        self.kind = config.get("actions", "discrete")
        self.offset = config.get("offset", 0.0)
        self.action_space = Discrete(3) if config.get("masked") else ACTIONS[self.kind]
        parts = {"state": Box(self.offset - 1, self.offset + 1, (2,))}
        if config.get("masked"):
            parts["action_mask"] = MultiBinary(3)
        if config.get("image"):
            parts["picture"] = Box(0, 255, (8, 8, 1), np.uint8)
        self.observation_space = Dict(parts) if len(parts) > 1 else parts["state"]
        self.parts = list(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert self.kind != "discrete" or action != 2, "a masked action was taken"
        self.t += 1
        is_last = self.t > self.delay
        return self.observe(), float(is_last and self.is_right(action)), is_last, False, {}

    def is_right(self, action):
        if self.kind == "dict":
            lean, other = action["lean"]
            return action["pick"] == self.side == int(lean[0] > 0) != other
        return int(action[0] > 0 if self.kind == "box" else action) == self.side

    def observe(self):
        cue = 0 if self.t else 2 * self.side - 1
        picture = np.zeros((8, 8, 1), np.uint8)
        picture[4 * self.side : 4 * self.side + 4] = 255 * abs(cue)
        state = [0 if "picture" in self.parts else cue, self.t == self.delay]
        values = {
            "state": np.float32(state) + np.float32(self.offset),
            "action_mask": np.int8([1, 1, 0]),
            "picture": picture,
        }
        return {key: values[key] for key in self.parts} if len(self.parts) > 1 else values["state"]


class Cues(pettingzoo.ParallelEnv):
    """Two agents, each with a `Cue` of its own.

    With `contrary`, the second must name the other side.
    """

    metadata = {}
    render_mode = None
    possible_agents = ["first", "second"]

    def __init__(self, config):
        self.own = {agent: Cue(config) for agent in self.possible_agents}
        self.is_contrary = config.get("contrary", False)

    def observation_space(self, agent):
        return self.own[agent].observation_space

    def action_space(self, agent):
        return self.own[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        observations = {}
        for index, (agent, env) in enumerate(self.own.items()):
            observations[agent], _ = env.reset(seed=None if seed is None else seed + index)
        if self.is_contrary:
            self.own["second"].side ^= 1
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions):
        results = {agent: self.own[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not result[2]]
        return tuple({agent: own[index] for agent, own in results.items()} for index in range(5))


class Film(gymnasium.Env):
    """Stacks of four frames, of which the oldest shows the time."""

    observation_space = Box(0, 255, (8, 8, 4), np.uint8)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.stack = np.broadcast_to(np.arange(4, dtype=np.uint8), (8, 8, 4))
        return self.stack.copy(), {}

    def step(self, action):
        self.stack = self.stack + 1
        return self.stack, float(action), self.stack[0, 0, 0] == 9, False, {}


class Rising(gymnasium.Env):
    """Shows a price that rises for ever, and pays it."""

    observation_space = Box(0, np.inf, (1,))
    action_space = Discrete(2)

    def __init__(self):
        self.price = 1000

    def reset(self, *, seed=None, options=None):
        return np.float32([self.price]), {}

    def step(self, action):
        self.price += 1
        return np.float32([self.price]), self.price - 1, self.price % 10 == 0, False, {}
