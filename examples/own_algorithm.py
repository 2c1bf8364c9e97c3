"""An algorithm of your own: Q-learning whose target is a soft maximum (mellowmax).

sagemaker-rl train examples/own_algorithm.py --set rl.training.config.sharpness=20
"""

from dataclasses import dataclass

import torch

import sagemaker_rl
from sagemaker_rl.algorithm_api import Algorithm, QBatch
from sagemaker_rl.ray_launcher import SageMakerRayLauncher


@dataclass(frozen=True)
class Settings:
    sharpness: float = 10.0
    """The higher it is, the nearer the soft maximum comes to the maximum."""
    lr: float = 1e-3

    def __post_init__(self) -> None:
        if self.sharpness <= 0:
            raise ValueError("`sharpness` must be above 0.")


def loss(batch: QBatch, settings: Settings) -> torch.Tensor:
    allowed_actions = batch.target_q_values.isfinite().sum(dim=1)
    log_sum = (settings.sharpness * batch.target_q_values).logsumexp(dim=1)
    next_values = (log_sum - allowed_actions.log()) / settings.sharpness
    q_taken = batch.q_values.gather(1, batch.actions[:, None]).squeeze(1)
    td_errors = q_taken - (batch.rewards + batch.discounts * next_values)
    return td_errors.square()


MELLOWMAX = Algorithm(name="Mellowmax", heads="q_values", loss=loss, settings=Settings)
sagemaker_rl.register_algorithm(MELLOWMAX)


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self) -> dict:
        return {
            "training": {
                "env": "CartPole-v1",
                "run": "Mellowmax",
                "stop": {"episode_reward_mean": 150, "timesteps_total": 60_000},
                "config": {
                    "seed": 0,
                    "rollout_fragment_length": 8,
                    "model": {"fcnet_hiddens": [64, 64]},
                },
            }
        }


if __name__ == "__main__":
    Launcher().train_main()
