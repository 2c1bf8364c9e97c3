"""Overrides every hook, and tells what it saw."""

import json
import os
import sys

from sagemaker_rl.ray_launcher import MODEL_OUTPUT_DIR, SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def __init__(self, epochs):
        super().__init__()
        print(
            "hook __init__", json.dumps([sys.argv[1:], json.loads(os.environ.get("SM_HPS", "{}"))])
        )
        self.epochs = epochs

    def get_experiment_config(self):
        import ray

        print("hook get_experiment_config", ray.is_initialized())
        config = {
            "train_batch_size": 200,
            "num_workers": 1,
            "evaluation_interval": 1,
            "evaluation_num_episodes": 1,
        }
        return {
            "training": {
                "env": "CartPole-v1",
                "run": "PPO",
                "stop": {"training_iteration": 2},
                "config": config,
            }
        }

    def customize_experiment_config(self, config):
        print("hook customize_experiment_config")
        config = super().customize_experiment_config(config)
        config["training"]["config"]["num_sgd_iter"] = self.epochs
        return config

    def create_tf_serving_model(self, algorithm=None, env_string=None):
        print("hook create_tf_serving_model", algorithm, env_string)
        with open(os.path.join(MODEL_OUTPUT_DIR, "mine.txt"), "w") as file:
            file.write("mine")


def announced(name):
    def hook(self, *arguments, **options):
        print("hook", name)
        return getattr(SageMakerRayLauncher, name)(self, *arguments, **options)

    return hook


for name in (
    "launch",
    "register_env_creator",
    "set_up_checkpoint",
    "get_all_host_names",
    "ray_init_config",
    "save_checkpoint_and_serving_model",
    "save_experiment_config",
    "copy_checkpoints_to_model_output",
):
    setattr(Launcher, name, announced(name))

if __name__ == "__main__":
    Launcher(epochs=3).train_main()
