"""A multi-agent env: a speaker sees a colour, and a listener must name it from the speaker's one
word.

The agents have different spaces, so each has its own policy. Evaluate it with --script
examples/signalling.py.
"""

from typing import Any

from gymnasium.spaces import Discrete
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import register_env

from sagemaker_rl.ray_launcher import SageMakerRayLauncher

COLOURS = 3
WORDS = 8


class Signalling(MultiAgentEnv):
    def __init__(self) -> None:
        self.possible_agents = self.agents = ["speaker", "listener"]
        self.observation_spaces = {"speaker": Discrete(COLOURS), "listener": Discrete(WORDS)}
        self.action_spaces = {"speaker": Discrete(WORDS), "listener": Discrete(COLOURS)}
        super().__init__()

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, int], dict[str, Any]]:
        super().reset(seed=seed)
        self.colour = int(self.np_random.integers(COLOURS))
        return {"speaker": self.colour}, {}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        if "speaker" in actions:
            self.word = actions["speaker"]
            return {"listener": self.word}, {}, {"__all__": False}, {"__all__": False}, {}
        rewards = dict.fromkeys(self.agents, 0.5 * (actions["listener"] == self.colour))
        return (
            {"speaker": self.colour, "listener": self.word},
            rewards,
            {"__all__": True},
            {"__all__": False},
            {},
        )


class SignallingLauncher(SageMakerRayLauncher):
    def register_env_creator(self) -> None:
        register_env("signalling", lambda env_config: Signalling())

    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "signalling",
                "run": "PPO",
                "stop": {"episode_reward_mean": 0.95, "timesteps_total": 30_000},
                "config": {
                    "policies": ["speaker", "listener"],
                    "policy_mapping_fn": lambda agent, episode: agent,
                    "lr": 3e-3,
                    "entropy_coeff": 0.02,
                    "train_batch_size": 600,
                    "minibatch_size": 100,
                    "num_epochs": 10,
                    "model_config": {"fcnet_hiddens": [32]},
                },
            }
        }


if __name__ == "__main__":
    SignallingLauncher().train_main()
