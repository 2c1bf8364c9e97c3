"""Rejax, which compiles the env and PPO together: with_rejax.py WORKLOAD."""

from __future__ import annotations

import sys
import time
from typing import Any

import jax
from rejax import PPO
from workloads import USERS_WORK, WORKLOADS


def speed(name: str) -> float:
    """After it has compiled."""
    work = (WORKLOADS | USERS_WORK)[name]
    config = work.config
    batch_size = config["train_batch_size"]
    layers = config["model_config"]["fcnet_hiddens"]
    algorithm = PPO.create(
        env=work.env,
        agent_kwargs={"hidden_layer_sizes": layers, "activation": "tanh"},
        num_envs=config["num_envs_per_env_runner"],
        num_steps=batch_size // config["num_envs_per_env_runner"],
        num_minibatches=batch_size // config["minibatch_size"],
        num_epochs=config["num_epochs"],
        learning_rate=config["lr"],
        gamma=config["gamma"],
        gae_lambda=config["lambda"],
    )
    iterations = work.timed_steps // batch_size

    @jax.jit
    def train(state: Any) -> Any:
        return jax.lax.fori_loop(
            0, iterations, lambda _, own: algorithm.train_iteration(own), state
        )

    # The first result has other types than the initial state, so the second call compiles again.
    state = jax.block_until_ready(train(train(algorithm.init_state(jax.random.PRNGKey(0)))))
    started = time.perf_counter()
    jax.block_until_ready(train(state))
    return float(iterations * batch_size / (time.perf_counter() - started))


if __name__ == "__main__":
    print("result:", speed(sys.argv[1]), flush=True)
