"""Stable-Baselines3, or SBX: with_sb3.py stable_baselines3|sbx speed WORKLOAD | stable_baselines3
job SEED.
"""

from __future__ import annotations

import importlib
import os
import statistics
import sys
import tempfile
import time
from typing import Any

import gymnasium
import torch
from stable_baselines3.common.env_util import make_vec_env
from workloads import GIVE_UP_STEPS, GOAL, WINDOW, WORKLOADS, Workload


def model_for(library: Any, work: Workload, seed: int | None = None) -> Any:
    config = work.config
    env = make_vec_env(lambda: gymnasium.make(work.env), config.get("num_envs_per_env_runner", 1))
    shared = {
        "policy_kwargs": {"net_arch": config["model_config"]["fcnet_hiddens"]},
        "seed": seed,
        "device": "cpu",
    }
    if work.algorithm == "PPO":
        sizes = {
            "n_steps": config["train_batch_size"] // env.num_envs,
            "batch_size": config["minibatch_size"],
        }
        rates = {
            "learning_rate": config["lr"],
            "gamma": config["gamma"],
            "gae_lambda": config["lambda"],
        }
        return library.PPO(
            "MlpPolicy", env, n_epochs=config["num_epochs"], **sizes, **rates, **shared
        )
    shared["buffer_size"] = config["replay_buffer_config"]["capacity"]
    shared["learning_starts"] = config["num_steps_sampled_before_learning_starts"]
    if work.algorithm == "SAC":
        return library.SAC("MlpPolicy", env, config["actor_lr"], batch_size=256, **shared)
    exploration = {"exploration_fraction": 0.16, "exploration_final_eps": 0.04}
    rounds = {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10}
    return library.DQN(
        "MlpPolicy", env, config["lr"], batch_size=64, **rounds, **exploration, **shared
    )


def speed(library: Any, name: str) -> float:
    work = WORKLOADS[name]
    rates = []
    model = model_for(library, work).learn(work.warm_up_steps + work.slow_timed_steps)
    # JAX takes every core by itself.
    for threads in [1] if library.__name__ == "sbx" else sorted({1, os.cpu_count() or 1}):
        torch.set_num_threads(threads)
        first = model.num_timesteps
        started = time.perf_counter()
        model.learn(work.timed_steps, reset_num_timesteps=False)
        rates.append((model.num_timesteps - first) / (time.perf_counter() - started))
    return max(rates)


def job(library: Any, seed: str) -> float:
    torch.set_num_threads(1)
    model = model_for(library, WORKLOADS["PPO"], int(seed)).learn(1)
    while model.num_timesteps < GIVE_UP_STEPS:
        if (
            statistics.fmean(episode["r"] for episode in list(model.ep_info_buffer)[-WINDOW:])
            >= GOAL
        ):
            break
        model.learn(1, reset_num_timesteps=False)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model")
    return float(model.num_timesteps)


if __name__ == "__main__":
    measure: Any = {"speed": speed, "job": job}[sys.argv[2]]
    print("result:", measure(importlib.import_module(sys.argv[1]), *sys.argv[3:]), flush=True)
