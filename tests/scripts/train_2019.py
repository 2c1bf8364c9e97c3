"""A launcher as people wrote them in 2019."""

import json  # noqa: F401
import os  # noqa: F401

import gym
import ray  # noqa: F401
import roboschool  # noqa: F401
from ray.tune import run_experiments  # noqa: F401
from ray.tune.registry import register_env

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class FuelGauge(gym.Wrapper):
    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, dict(info, burning=int(action != 0))


def create_environment(env_config):
    import roboschool  # noqa: F401, F811

    return FuelGauge(gym.make("LunarLander-v2"))


class MyLauncher(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("LunarLander-v2", create_environment)

    def on_episode_start(self, info):
        info["episode"].user_data["fuel"] = 0

    def on_episode_step(self, info):
        info["episode"].user_data["fuel"] += info["episode"].last_info_for()["burning"]

    def on_episode_end(self, info):
        info["episode"].custom_metrics["fuel"] = info["episode"].user_data["fuel"]

    def get_experiment_config(self):
        return {
            "training": {
                "env": "LunarLander-v2",
                "run": "PPO",
                "stop": {"training_iteration": 2},
                "checkpoint_freq": 100000,
                "config": {
                    "framework": "tf",
                    "gamma": 0.99,
                    "kl_coeff": 1.0,
                    "num_sgd_iter": 2,
                    "lr": 0.0001,
                    "sgd_minibatch_size": 100,
                    "train_batch_size": 300,
                    "monitor": True,
                    "model": {"free_log_std": True},
                    "num_workers": (self.num_cpus - 1),
                    "num_gpus": self.num_gpus,
                    "batch_mode": "complete_episodes",
                    "callbacks": {
                        "on_episode_start": self.on_episode_start,
                        "on_episode_step": self.on_episode_step,
                        "on_episode_end": self.on_episode_end,
                    },
                },
            }
        }


if __name__ == "__main__":
    MyLauncher().train_main()
