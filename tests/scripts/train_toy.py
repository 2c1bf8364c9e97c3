"""The tests' general-purpose script. They shape it with hyperparameters."""

from ray.tune.registry import register_env
from toy_envs import Corridor

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("corridor", lambda config: Corridor(config))

    def get_experiment_config(self):
        config = {
            "num_workers": 0,
            "train_batch_size": 100,
            "sgd_minibatch_size": 50,
            "num_sgd_iter": 1,
            "model": {"fcnet_hiddens": [8]},
        }
        return {"training": {"env": "corridor", "run": "PPO", "config": config}}


if __name__ == "__main__":
    Launcher.train_main()
