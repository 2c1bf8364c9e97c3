"""The script that `sagemaker-rl train --preset` runs.

It has a folder of its own, since a job ships that.
"""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class PresetLauncher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": {}}


if __name__ == "__main__":
    PresetLauncher().train_main()
