"""Stock RLlib, with none of our classes: with_rllib.py speed WORKLOAD | job SEED ITERATIONS."""

from __future__ import annotations

import collections
import dataclasses
import os
import statistics
import sys
import tempfile
import time
from typing import Any

import ray
import torch
from ray import tune
from ray._private import node
from ray.rllib.algorithms import dqn, ppo, sac
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.models.torch.encoder import TorchMLPEncoder
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from workloads import GIVE_UP_STEPS, GOAL, WINDOW, WORKLOADS, Workload

STEPS = "num_env_steps_sampled_lifetime"


class PlainCritic(SACCatalog):
    """The other contenders' critic. RLlib's default is ten times the work."""

    def build_qf_encoder(self, framework: str) -> Any:
        class Encoder(TorchMLPEncoder):
            def _forward(self, inputs: Any, **_: Any) -> Any:
                return super()._forward(
                    {"obs": torch.cat([inputs["obs"], inputs["actions"]], dim=1)}
                )

        inputs = self.observation_space.shape[0] + self.action_space.shape[0]
        return Encoder(dataclasses.replace(self._encoder_config, input_dims=[inputs]))


class RecentScore(RLlibCallback):
    def __init__(self) -> None:
        self.lengths: collections.deque[int] = collections.deque([0] * WINDOW, maxlen=WINDOW)

    def on_episode_end(self, *, episode: Any, metrics_logger: Any, **_: Any) -> None:
        self.lengths.append(episode.t)  # CartPole pays 1 a step.
        metrics_logger.log_value("recent_score", statistics.fmean(self.lengths), window=1)


def config_for(work: Workload) -> Any:
    settings = dict(work.config)
    config = {"PPO": ppo.PPOConfig, "DQN": dqn.DQNConfig, "SAC": sac.SACConfig}[
        work.algorithm
    ]().environment(work.env)
    config.rl_module(model_config=settings.pop("model_config"))
    if work.algorithm == "SAC":
        config.rl_module(rl_module_spec=RLModuleSpec(catalog_class=PlainCritic))
    for key, value in settings.items():
        setattr(config, {"lambda": "lambda_"}.get(key, key), value)
    return config


def start_ray() -> None:
    """On loopback, and without the server that probes the clouds. That only makes it
    start sooner.
    """
    node.Node.start_api_server = lambda *_, **__: None
    ray.init(address="local", include_dashboard=False, num_cpus=(os.cpu_count() or 1) + 1)


def speed(name: str) -> float:
    """Without Tune, which could only slow it."""
    start_ray()
    work = WORKLOADS[name]
    rates = []
    algorithm = config_for(work).build_algo()
    steps = 0
    while steps < work.warm_up_steps:
        steps = algorithm.train()[STEPS]
    for threads in sorted({1, os.cpu_count() or 1}):
        torch.set_num_threads(threads)
        first = steps
        started = time.perf_counter()
        while steps < first + work.slow_timed_steps:
            steps = algorithm.train()[STEPS]
        rates.append((steps - first) / (time.perf_counter() - started))
    return max(rates)


def job(seed: str, iterations: str) -> float:
    start_ray()
    config = config_for(WORKLOADS["PPO"]).debugging(seed=int(seed)).callbacks(RecentScore)
    stop = {
        "env_runners/recent_score": GOAL,
        STEPS: GIVE_UP_STEPS,
        "training_iteration": int(iterations),
    }
    with tempfile.TemporaryDirectory() as folder:
        saving = tune.CheckpointConfig(checkpoint_at_end=True)
        run = tune.RunConfig(stop=stop, checkpoint_config=saving, storage_path=folder, verbose=0)
        return float(
            tune.Tuner(ppo.PPO, param_space=config, run_config=run).fit()[0].metrics[STEPS]
        )


if __name__ == "__main__":
    print("result:", {"speed": speed, "job": job}[sys.argv[1]](*sys.argv[2:]), flush=True)
