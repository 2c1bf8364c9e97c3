"""A custom env with an action mask: pack the most value into a bag, choosing only among items that
still fit.

Evaluate it with --script examples/knapsack.py, or without Ray with --env
examples/knapsack.py:Knapsack.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Knapsack(gymnasium.Env):
    def __init__(self, env_config: dict[str, Any]) -> None:
        self.items = env_config.get("items", 6)
        self.action_space = spaces.Discrete(self.items)
        self.observation_space = spaces.Dict(
            {
                "action_mask": spaces.MultiBinary(self.items),
                "values": spaces.Box(0, 1, (self.items,)),
                "weights": spaces.Box(0, 1, (self.items,)),
                "room": spaces.Box(0, 1, (1,)),
            }
        )

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.values, self.weights = self.np_random.uniform(0.1, 0.7, (2, self.items))
        self.room = 1.0
        self.packed = np.zeros(self.items, bool)
        return self._observation(), {}

    def step(self, item: int) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if not self._observation()["action_mask"][item]:
            raise ValueError(f"Item {item} is packed already, or does not fit.")
        self.packed[item] = True
        self.room -= self.weights[item]
        observation = self._observation()
        return observation, self.values[item], not observation["action_mask"].any(), False, {}

    def _observation(self) -> dict[str, Any]:
        fits = ~self.packed & (self.weights <= self.room)
        return {
            "action_mask": fits,
            "values": self.values,
            "weights": self.weights,
            "room": [self.room],
        }


class KnapsackLauncher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": Knapsack,
                "run": "PPO",
                "stop": {"timesteps_total": 40_000},
                "config": {
                    "env_config": {"items": 6},
                    "lr": 1e-3,
                    "num_epochs": 10,
                    "num_envs_per_env_runner": 8,
                    "observation_filter": "MeanStdFilter",
                    "model_config": {"fcnet_hiddens": [64, 64]},
                },
            }
        }


if __name__ == "__main__":
    KnapsackLauncher().train_main()
