"""The gradient of DQN's loss in closed form, for fully connected networks on a CPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Dense, can_mirror, huber, mask_out
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import DQNModule
from sagemaker_rl.experience.batch import Array


def has_closed_form(module: Any) -> bool:
    if not isinstance(module, DQNModule) or module.num_atoms > 1:
        return False
    return can_mirror(*(main for main, _ in module.get_target_network_pairs()))


class _QNetwork:
    def __init__(self, parts: list[Any], mask_size: int, optimizer: FlatAdam | None = None) -> None:
        """The parts are the encoder, the head for advantages, and in a dueling network the head for
        the value.
        """
        self._encoder, self._advantages, *self._value = (
            Dense(part, optimizer=optimizer) for part in parts
        )
        self._mask_size = mask_size

    def forward(self, observations: Array) -> Array:
        """Gives a row for each sample."""
        features = self._encoder.forward(observations.T)
        q_values = self._advantages.forward(features)
        for head in self._value:
            q_values = q_values + (head.forward(features) - q_values.sum(axis=0) / len(q_values))
        return mask_out(q_values.T, observations, self._mask_size)

    def backward(self, slope: Array) -> None:
        """Takes a column for each sample."""
        if not self._value:
            self._encoder.backward(self._advantages.backward(slope, to_input=True))
            return
        total = slope.sum(axis=0, keepdims=True)
        by_features = self._advantages.backward(slope - total / len(slope), to_input=True)
        self._encoder.backward(by_features + self._value[0].backward(total, to_input=True))


class ClosedForm:
    def __init__(self, module: Any, optimizer: FlatAdam, config: Any) -> None:
        mains, targets = map(list, zip(*module.get_target_network_pairs(), strict=True))
        mask_size = module.model_config["action_mask_size"]
        self._main = _QNetwork(mains, mask_size, optimizer)
        self._target = _QNetwork(targets, mask_size)
        self._config = config

    def differentiate(self, batch: Transitions) -> dict[str, Any]:
        """Leaves the gradient in the optimiser."""
        rows = np.arange(len(batch.rewards))
        after = self._target.forward(batch.next_observations)
        best = (
            self._main.forward(batch.next_observations) if self._config.double_q else after
        ).argmax(axis=1)
        now = self._main.forward(batch.observations)
        q_values = now[rows, batch.actions]
        error = q_values - (batch.rewards + batch.discounts * after[rows, best])
        losses, pull = (
            huber(error) if self._config.td_error_loss_fn == "huber" else (error * error, 2 * error)
        )
        slope = np.zeros(now.shape[::-1], np.float32)
        slope[batch.actions, rows] = batch.weights * pull / len(rows)
        self._main.backward(slope)
        return {
            "qf_loss": float(batch.weights @ losses) / len(rows),
            "q_values": q_values,
            "errors": np.abs(error),
        }
