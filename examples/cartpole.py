"""Balances CartPole with PPO: sagemaker-rl train examples/cartpole.py --output runs/cartpole"""

from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class CartPoleLauncher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict[str, Any]:
        return {
            "training": {
                "env": "CartPole-v1",
                "run": "PPO",
                "stop": {"episode_reward_mean": 495, "timesteps_total": 200_000},
                "config": {
                    "lr": 1e-3,
                    "gamma": 0.98,
                    "lambda": 0.8,
                    "clip_param": 0.2,
                    "vf_clip_param": 1000,
                    "train_batch_size": 2048,
                    "minibatch_size": 256,
                    "num_epochs": 10,
                    "num_envs_per_env_runner": 8,
                    "metrics_num_episodes_for_smoothing": 30,
                    "model_config": {"fcnet_hiddens": [64, 64]},
                    "seed": 0,
                },
            }
        }


if __name__ == "__main__":
    CartPoleLauncher().train_main()
