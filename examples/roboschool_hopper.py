"""Roboschool's Hopper with PPO.

Needs the `roboschool` extra. An id needs no creator, and no old gym.
"""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class HopperLauncher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "RoboschoolHopper-v1",
                "run": "PPO",
                "stop": {"episode_reward_mean": 2500, "timesteps_total": 3_000_000},
                "checkpoint_score_attr": "episode_reward_mean",
                "config": {
                    "num_env_runners": self.num_cpus - 1,
                    "num_envs_per_env_runner": 8,
                    "train_batch_size": 8192,
                    "minibatch_size": 256,
                    "num_epochs": 10,
                    "lr": 3e-4,
                    "lambda": 0.95,
                    "clip_param": 0.2,
                    "vf_clip_param": 1e6,
                    "observation_filter": "MeanStdFilter",
                    "model_config": {"free_log_std": True},
                },
            }
        }


if __name__ == "__main__":
    HopperLauncher().train_main()
