"""Roboschool's Reacher with PPO, written as in 2019.

Needs the `roboschool` extra, and `sagemaker-rl train`.
"""

from typing import Any

import gym
import roboschool  # noqa: F401 (it registers the envs)
from ray.tune.registry import register_env

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class ReacherLauncher(SageMakerRayLauncher):
    def register_env_creator(self) -> None:
        register_env("RoboschoolReacher-v1", lambda env_config: gym.make("RoboschoolReacher-v1"))

    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "RoboschoolReacher-v1",
                "run": "PPO",
                "stop": {"episode_reward_mean": 15, "timesteps_total": 1_000_000},
                "config": {
                    "num_workers": self.num_cpus - 1,
                    "num_envs_per_worker": 8,
                    "train_batch_size": 4800,
                    "sgd_minibatch_size": 200,
                    "num_sgd_iter": 10,
                    "lr_schedule": [[0, 6e-4], [1_000_000, 0]],
                    "gamma": 0.95,
                    "lambda": 0.8,
                    "clip_param": 0.2,
                    "kl_coeff": 0.0,
                    "vf_clip_param": 1000,
                    "grad_clip": 0.5,
                    "observation_filter": "MeanStdFilter",
                    "model": {
                        "fcnet_hiddens": [128, 128],
                        "fcnet_activation": "relu",
                        "free_log_std": True,
                    },
                },
            }
        }


if __name__ == "__main__":
    ReacherLauncher().train_main()
