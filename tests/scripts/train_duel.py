"""A learner against a rule. Each is paid 1 for naming the card that it sees."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Duel(MultiAgentEnv):
    def __init__(self, config=None):
        self.agents = self.possible_agents = ["left", "right"]
        seen = Dict(card=Discrete(2, start=7), stake=Box(0, 1000, (1,)))
        self.observation_spaces = dict.fromkeys(self.agents, seen)
        self.action_spaces = dict.fromkeys(self.agents, Discrete(2, start=7))
        super().__init__()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cards = {agent: int(self.np_random.integers(7, 9)) for agent in self.agents}
        return self.observe(), {}

    def step(self, actions):
        rewards = {agent: float(actions[agent] == card) for agent, card in self.cards.items()}
        return self.observe(), rewards, {"__all__": True}, {"__all__": False}, {}

    def observe(self):
        stake = np.float32([0.25])
        return {agent: {"card": card, "stake": stake} for agent, card in self.cards.items()}


class Copycat(RLModule):
    def _forward(self, batch, **_):
        assert (batch["obs"]["stake"] == 0.25).all()
        return {"actions": np.array([int(card) for card in batch["obs"]["card"]])}


def swapping_sides(agent, episode):
    return "learner" if (agent == "left") == (int(episode.id_, 16) % 2 == 0) else "opponent"


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        specs = {"learner": RLModuleSpec(), "opponent": RLModuleSpec(module_class=Copycat)}
        config = {
            "policies": list(specs),
            "policy_mapping_fn": swapping_sides,
            "rl_module_spec": MultiRLModuleSpec(rl_module_specs=specs),
        }
        return {"training": {"env": Duel, "run": "PPO", "config": config}}


if __name__ == "__main__":
    Launcher().train_main()
