"""The launcher script for our side.

The benchmark gives it its whole job as the hyperparameter `rl`.
"""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": {}}


if __name__ == "__main__":
    Launcher().train_main()
