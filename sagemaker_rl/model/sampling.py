"""Draws actions from distribution parameters or Q-values, for training, evaluation and serving.

Each row of an array is one sample.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from sagemaker_rl.model.actions import MASKED_OUT, ActionPart
from sagemaker_rl.model.distributions import gaussian_log_density, log_softmax, squashed_log_density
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
    by_part = _split_columns(parameters.astype(np.float64), [part.width for part in parts])
    for part, part_parameters in zip(parts, by_part, strict=True):
        if part.is_choice:
            flat, log_p = _sample_choices(part_parameters, part.leaf.counts, random)
        else:
            flat, log_p = _sample_gaussian(part_parameters, squashed, random)
        log_probability += log_p
        actions.append(part.to_env(part.rescale(flat), (batch,)))
    return actions, log_probability


def best_choices(scores: Array, counts: Sequence[int]) -> Array:
    """The index of the highest score in each group of columns. `counts` are the groups' sizes."""
    return np.stack([group.argmax(axis=1) for group in _split_columns(scores, counts)], axis=1)


def with_gumbel_noise(logits: Array, random: np.random.Generator) -> Array:
    """The highest of these is a draw from the softmax of `logits` (the Gumbel-max trick)."""
    return logits + random.gumbel(size=logits.shape)


def mean_and_log_std(parameters: Array, squashed: bool) -> tuple[Array, Array]:
    size = parameters.shape[1] // 2
    mean = parameters[:, :size]
    log_std = parameters[:, size:]
    if squashed:
        log_std = log_std.clip(*SQUASHED_LOG_STD)
    return mean, log_std


def draw_gaussian(
    mean: Array,
    log_std: Array,
    random: np.random.Generator,
    dtype: type[np.float32] | type[np.float64],
) -> tuple[Array, Array]:
    """The values, and the standard normal noise behind them. A seed's draws depend on `dtype`."""
    noise = np.asarray(random.standard_normal(mean.shape, dtype))
    return mean + np.exp(log_std) * noise, noise


def softmax(logits: Array) -> Array:
    return np.exp(log_softmax(logits.astype(np.float64), axis=-1))


def one_hot(choices: Array, count: int) -> Array:
    return np.equal(np.arange(count), choices[..., np.newaxis]).astype(np.float64)


def uniform_over_allowed(scores: Array) -> Array:
    """Equal probabilities for the actions that are not masked."""
    allowed = scores > MASKED_OUT
    probabilities: Array = allowed / allowed.sum(axis=-1, keepdims=True)
    return probabilities


def with_epsilon(probabilities: Array, scores: Array, epsilon: float) -> Array:
    """The probabilities when a share `epsilon` of steps takes a random allowed action."""
    return epsilon * uniform_over_allowed(scores) + (1 - epsilon) * probabilities


def _split_columns(array: Array, widths: Sequence[int]) -> list[Array]:
    edges = [0, *itertools.accumulate(widths)]
    return [array[:, start:stop] for start, stop in itertools.pairwise(edges)]


def _sample_choices(
    logits: Array, counts: Sequence[int], random: np.random.Generator
) -> tuple[Array, Array]:
    rows = np.arange(len(logits))
    choices = []
    log_probability = np.zeros(len(logits))
    for group in _split_columns(logits, counts):
        choice = with_gumbel_noise(group, random).argmax(axis=1)
        choices.append(choice)
        log_probability += log_softmax(group, axis=1)[rows, choice]
    return np.stack(choices, axis=1), log_probability


def _sample_gaussian(
    parameters: Array, squashed: bool, random: np.random.Generator
) -> tuple[Array, Array]:
    mean, log_std = mean_and_log_std(parameters, squashed)
    value, noise = draw_gaussian(mean, log_std, random, np.float64)
    if squashed:
        return np.tanh(value), squashed_log_density(noise, log_std, value).sum(axis=1)
    return value, gaussian_log_density(noise**2, log_std).sum(axis=1)
