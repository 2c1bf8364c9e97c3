"""Learns CartPole with BCQ from logged play, and makes no env. docs/logged-data.md shows how to
record some.

sagemaker-rl train examples/logged_cartpole.py --channel train=logs --output runs/bcq
"""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class LoggedCartPoleLauncher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "CartPole-v0",  # Only so that `evaluate` knows where to play the model.
                "run": "BCQ",
                "stop": {"timesteps_total": 500_000},
                "config": {
                    "gamma": 0.98,
                    "lr": [[0, 1e-3], [500_000, 1e-4]],
                    "softmax_temperature": 0.05,
                    "observation_filter": "MeanStdFilter",
                    "timesteps_per_iteration": 100_000,
                    "model_config": {"fcnet_hiddens": [64, 64], "fcnet_activation": "relu"},
                    "seed": 0,
                },
            }
        }


if __name__ == "__main__":
    LoggedCartPoleLauncher().train_main()
