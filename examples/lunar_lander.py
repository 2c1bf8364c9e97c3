"""Lands LunarLander with PPO, in the 2019 names for its settings. Needs the `box2d` extra."""

from typing import Any

import gymnasium
from ray.tune.registry import register_env

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class LunarLanderLauncher(SageMakerRayLauncher):
    def register_env_creator(self) -> None:
        register_env(
            "LunarLander-v3", lambda env_config: gymnasium.make("LunarLander-v3", **env_config)
        )

    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "LunarLander-v3",
                "run": "PPO",
                "checkpoint_freq": 10,
                "stop": {"episode_reward_mean": 200, "timesteps_total": 1_000_000},
                "config": {
                    "num_workers": self.num_cpus - 1,
                    "num_envs_per_worker": 16,
                    "train_batch_size": 8192,
                    "sgd_minibatch_size": 256,
                    "num_sgd_iter": 8,
                    "lr": 1e-3,
                    "gamma": 0.999,
                    "lambda": 0.98,
                    "clip_param": 0.2,
                    "entropy_coeff": 0.01,
                    "vf_clip_param": 1e6,
                    "observation_filter": "MeanStdFilter",
                    "model": {"fcnet_hiddens": [64, 64]},
                },
            }
        }


if __name__ == "__main__":
    LunarLanderLauncher().train_main()
