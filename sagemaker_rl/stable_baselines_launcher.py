"""The 2019 launcher of Stable Baselines' PPO1, on our PPO."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.mpi_launcher import _processes
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

__all__ = ["SagemakerStableBaselinesPPO1Launcher", "create_env"]

_NO_LIMIT = 1e30
_METRICS = {
    "EpLenMean": "episode_len_mean",
    "EpRewMean": "episode_reward_mean",
    "EpisodesSoFar": "episodes_total",
    "TimestepsSoFar": "timesteps_total",
}


@dataclass(frozen=True)
class _NamedEnv:
    env_id: str
    seed: int


def create_env(env_id: str, output_path: str | None = None, seed: int = 0) -> _NamedEnv:
    """Names the env for the launcher, which makes a copy for each process."""
    return _NamedEnv(env_id, seed)


class SagemakerStableBaselinesPPO1Launcher(SageMakerRayLauncher):
    def __init__(
        self,
        env: Any,
        output_path: str,
        timesteps_per_actorbatch: int,
        clip_param: float,
        entcoeff: float,
        optim_epochs: int,
        optim_stepsize: float,
        optim_batchsize: int,
        gamma: float,
        lam: float,
        schedule: str,
        verbose: int,
        num_timesteps: float,
    ) -> None:
        """`env` comes from `create_env`, or is an env that can be copied."""
        super().__init__()
        if schedule not in ("linear", "constant"):
            raise UserError(f"The schedule must be linear or constant, not '{schedule}'.")
        steps = int(num_timesteps)
        processes = _processes()
        config: dict[str, Any] = {
            "train_batch_size": timesteps_per_actorbatch * processes,
            "minibatch_size": optim_batchsize * processes,
            "num_env_runners": processes if processes > 1 else 0,
            "num_epochs": optim_epochs,
            "lr": optim_stepsize,
            "clip_param": clip_param,
            "entropy_coeff": entcoeff,
            "gamma": gamma,
            "lambda": lam,
            "use_kl_loss": False,
            "vf_clip_param": _NO_LIMIT,
            "adam_options": {"eps": 1e-5},
            "monitor": True,
            "model": {"fcnet_hiddens": [64, 64], "free_log_std": True},
        }
        if schedule == "linear":
            # The last batch is learned from at a rate above 0.
            end = steps + config["train_batch_size"]
            config["lr"] = [[0, optim_stepsize], [end, 0.0]]
            config["clip_param_schedule"] = [[0, clip_param], [end, 0.0]]
        if isinstance(env, _NamedEnv):
            config |= {"env": env.env_id, "seed": env.seed}
        else:
            config["env"] = _Copies(env)
        self._training = {"run": "PPO", "stop": {"timesteps_total": steps}, "config": config}

    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": self._training, "launcher": {"old_meanings": False}}

    def run(self) -> None:
        self.train_main()

    def register_env_creator(self) -> None:
        self._state.workspace.more_log_lines = _log_lines


@dataclass(frozen=True)
class _Copies:
    env: Any

    def __call__(self) -> Any:
        return copy.deepcopy(self.env)


def _log_lines(row: Mapping[str, Any]) -> list[str]:
    """As the 2019 notebook's metrics expect them from `mpirun`."""
    values = {name: row[key] for name, key in _METRICS.items() if row[key] is not None}
    return [f"[1,0]<stdout>:| {name} | {value:.2f} |" for name, value in values.items()]
