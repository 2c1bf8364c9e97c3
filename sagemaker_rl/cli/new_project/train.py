"""What to train. README.md has the commands."""

from typing import Any

from env import Shop

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": Shop,
                # This chooses the algorithm and its settings, and prints its reasons.
                "run": "auto",
                "stop": {"timesteps_total": 100_000},
                "config": {"env_config": {"holding_cost": 0.5}},
            },
            # Remove the # to make a job fail unless its model beats the baseline.
            # "launcher": {"must_beat": "baseline:restock"},
        }


if __name__ == "__main__":
    Launcher().train_main()
