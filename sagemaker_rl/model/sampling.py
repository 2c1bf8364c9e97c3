"""Draws actions from the distribution parameters or Q-values that the graph returns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.spaces import Array

# RLlib's limits on the log standard deviation of a squashed Gaussian.
SQUASHED_LOG_STD = (-5.0, 2.0)


def sample(
    parts: Sequence[ActionPart], parameters: Array, squashed: bool, random: np.random.Generator
) -> tuple[list[Array], Array]:
    """A batch for each part of the action, and each whole action's log-probability.

    For real numbers that is the log-density of the network's action, before it is rescaled and
    clipped.
    """
    batch = len(parameters)
    actions = []
    log_probability = np.zeros(batch)
    for part, own in zip(
        parts, _columns(parameters.astype(np.float64), [p.width for p in parts]), strict=True
    ):
        if part.is_choice:
            draws = [_categorical(logits, random) for logits in _columns(own, part.leaf.counts)]
            flat = np.stack([choice for choice, _ in draws], axis=1)
            log_probability += sum(logp for _, logp in draws)
        else:
            flat, logp = _gaussian(own, squashed, random)
            log_probability += logp
        actions.append(part.to_env(part.rescale(flat), (batch,)))
    return actions, log_probability


def _columns(array: Array, widths: Sequence[int]) -> list[Array]:
    return np.split(array, np.cumsum(widths)[:-1], axis=1)


def _categorical(logits: Array, random: np.random.Generator) -> tuple[Array, Array]:
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    choice = np.argmax(log_probabilities + random.gumbel(size=logits.shape), axis=1)
    return choice, log_probabilities[np.arange(len(choice)), choice]


def _gaussian(
    parameters: Array, squashed: bool, random: np.random.Generator
) -> tuple[Array, Array]:
    mean, log_std = np.split(parameters, 2, axis=1)
    if squashed:
        log_std = np.clip(log_std, *SQUASHED_LOG_STD)
    noise = random.standard_normal(mean.shape)
    value = mean + np.exp(log_std) * noise
    log_density = -0.5 * noise**2 - log_std - 0.5 * np.log(2 * np.pi)
    if squashed:
        log_density -= 2 * (np.log(2) - value - np.logaddexp(0, -2 * value))
        value = np.tanh(value)
    return value, log_density.sum(axis=1)
