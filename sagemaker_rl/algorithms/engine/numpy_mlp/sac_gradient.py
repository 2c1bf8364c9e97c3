"""The gradients of SAC's losses in closed form, for fully connected networks on a CPU."""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Dense, Head, can_mirror, huber
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.sampling import SQUASHED_LOG_STD

LOG_NORMALISER = 0.5 * math.log(math.tau) + 2 * math.log(2)
"""The constant part of a squashed Gaussian's log-density."""


def has_closed_form(module: Any) -> bool:
    return can_mirror(module.pi_encoder, module.pi, module.qf_encoder, module.qf)


class ClosedForm:
    """The actor's pass and the critics' each have their own view of the networks, so they can run
    side by side.
    """

    def __init__(
        self, module: Any, critics: dict[str, FlatAdam], actor: FlatAdam, threads: int
    ) -> None:
        def network(name: str, optimizer: FlatAdam | None = None) -> Dense:
            return Head(
                getattr(module, f"{name}_encoder"), getattr(module, name), optimizer=optimizer
            )

        self._actor = network("pi", actor)
        self._judges = [network(name) for name in critics]
        self._next_actor = network("pi")
        self._targets = [network(f"target_{name}") for name in critics]
        self._critics = {name: network(name, optimizer) for name, optimizer in critics.items()}
        self._helper = ThreadPoolExecutor(1, initializer=_start_helper) if threads > 1 else None

    def differentiate(self, batch: Transitions, alpha: float) -> dict[str, Any]:
        """Leaves the gradients in the optimisers of the actor and the critics."""
        noise, next_noise = (torch.randn(batch.actions.shape).numpy().T for _ in range(2))
        if self._helper is None:
            return self._actor_pass(batch, alpha, noise) | self._critic_pass(
                batch, alpha, next_noise
            )
        actor = self._helper.submit(self._actor_pass, batch, alpha, noise)
        return self._critic_pass(batch, alpha, next_noise) | actor.result()

    def _actor_pass(self, batch: Transitions, alpha: float, noise: Array) -> dict[str, Any]:
        outputs = self._actor.forward(batch.observations.T)
        size = len(batch.rewards)
        actions, logp, spread = _draw(outputs, noise)
        inputs = np.concatenate([batch.observations.T, actions])
        values = np.concatenate([judge.forward(inputs) for judge in self._judges])
        least = values.argmin(axis=0)
        by_inputs: Any = sum(
            judge.backward((least[None] == index).astype(np.float32), to_input=True)
            for index, judge in enumerate(self._judges)
        )
        by_mean = 2 * alpha * actions - by_inputs[-len(actions) :] * (1 - actions * actions)
        log_std = outputs[len(actions) :]
        by_log_std = (by_mean * spread - alpha) * (log_std == log_std.clip(*SQUASHED_LOG_STD))
        self._actor.backward(np.concatenate([by_mean, by_log_std]) / size)
        return {
            "policy_loss": float((alpha * logp - values.min(axis=0)).mean()),
            "logps": float(logp.mean()),
        }

    def _critic_pass(self, batch: Transitions, alpha: float, noise: Array) -> dict[str, Any]:
        actions, logp, _ = _draw(self._next_actor.forward(batch.next_observations.T), noise)
        inputs = np.concatenate([batch.next_observations.T, actions])
        size = len(batch.rewards)
        next_values = (
            np.concatenate([target.forward(inputs) for target in self._targets]).min(axis=0)
            - alpha * logp
        )
        target = batch.rewards + batch.discounts * next_values
        inputs = np.concatenate([batch.observations.T, batch.actions.T])
        figures: dict[str, Any] = {"errors": 0}
        for name, critic in self._critics.items():
            figures["q_values"] = critic.forward(inputs)[0]
            losses, pull = huber(error := figures["q_values"] - target)
            critic.backward((batch.weights * pull / size)[None])
            figures[f"{name}_loss"] = float(batch.weights @ losses) / size
            figures["errors"] += np.abs(error) / len(self._critics)
        return figures


def _start_helper() -> None:
    """Each thread has its own of both settings."""
    np.seterr("ignore")
    torch.set_num_threads(1)


def _draw(outputs: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Actions, their log-densities, and how far the noise moved them before the tanh."""
    mean = outputs[: len(noise)]
    log_std = outputs[len(noise) :].clip(*SQUASHED_LOG_STD)
    spread = np.exp(log_std) * noise
    free = mean + spread
    log_density = (
        2 * (free + np.logaddexp(0, -2 * free)) - log_std - (0.5 * noise * noise + LOG_NORMALISER)
    )
    return np.tanh(free), log_density.sum(axis=0), spread
