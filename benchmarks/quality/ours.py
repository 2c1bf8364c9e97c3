"""The launcher script for our side. The benchmark adds only the problem, a budget and a seed."""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": {"env": "problems:make"}, "launcher": {"saved_model": False}}


if __name__ == "__main__":
    Launcher().train_main()
