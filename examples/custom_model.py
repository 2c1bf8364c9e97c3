"""A custom TensorFlow model, ported to torch.

The comments show what each part was in the `TFModelV2`.

The script around it stays as it was: the same registration, and the same `custom_model` settings.
"""

from typing import Any

import torch
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class TwoHeads(TorchModelV2, torch.nn.Module):  # Was: class TwoHeads(TFModelV2)
    def __init__(
        self, obs_space: Any, action_space: Any, outputs: int, config: Any, name: str, width: int
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, outputs, config, name)
        torch.nn.Module.__init__(self)  # Takes the place of register_variables.
        # Was: tf.keras.layers.Dense(width, activation="tanh"). Torch needs the input's size too.
        self.body = torch.nn.Sequential(torch.nn.Linear(obs_space.shape[0], width), torch.nn.Tanh())
        self.policy_head = torch.nn.Linear(width, outputs)
        self.value_head = torch.nn.Linear(width, 1)

    def forward(
        self, input_dict: Any, state: list[Any], seq_lens: Any
    ) -> tuple[torch.Tensor, list[Any]]:
        self.features = self.body(input_dict["obs"])
        return self.policy_head(self.features), state

    def value_function(self) -> torch.Tensor:
        return self.value_head(self.features).reshape(-1)  # Was: tf.reshape(value, [-1])


class CustomModelLauncher(SageMakerRayLauncher):
    def register_env_creator(self) -> None:
        ModelCatalog.register_custom_model("two_heads", TwoHeads)

    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "CartPole-v1",
                "run": "PPO",
                "stop": {"episode_reward_mean": 150, "timesteps_total": 100_000},
                "config": {
                    "lr": 1e-3,
                    "num_sgd_iter": 10,
                    "model": {"custom_model": "two_heads", "custom_model_config": {"width": 64}},
                },
            }
        }


if __name__ == "__main__":
    CustomModelLauncher().train_main()
