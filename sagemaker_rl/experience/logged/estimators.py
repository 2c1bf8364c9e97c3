"""Estimates a policy's discounted return from episodes that another policy played."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sagemaker_rl.model.spaces import Array

_LOG_WEIGHT = "log_weight"
_RESAMPLES = 400
_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class JudgedSteps:
    """Whole episodes, end to end."""

    lengths: Array
    # A row for each step.
    actions: Array
    rewards: Array
    logged_probabilities: Array | None
    """Of the action that was taken."""
    probabilities: Array
    """Of each action, under the policy to be judged."""
    q_values: Array
    """A model's guess at each action's value under that policy."""


def episode_terms(steps: JudgedSteps, gamma: float) -> dict[str, Array]:
    """What each episode adds to each estimate."""
    lengths = steps.lengths
    rows = np.arange(len(steps.actions))
    lasts = np.cumsum(lengths) - 1
    firsts = lasts - lengths + 1
    discounts = gamma ** (rows - np.repeat(firsts, lengths))
    values = (steps.probabilities * steps.q_values).sum(axis=1)
    terms = {
        "logged_return": np.add.reduceat(discounts * steps.rewards, firsts),
        "direct_method": values[firsts],
    }
    if steps.logged_probabilities is None:
        return terms

    def running_sum(column: Array) -> Array:
        total = np.cumsum(column)
        within: Array = total - np.repeat((total - column)[firsts], lengths)
        return within

    ratios = steps.probabilities[rows, steps.actions] / steps.logged_probabilities
    is_impossible = running_sum((ratios == 0).astype(np.int64)) > 0
    log_ratios = np.log(np.where(ratios > 0, ratios, 1))
    log_weights = np.where(is_impossible, -np.inf, running_sum(log_ratios))
    next_values = np.roll(values, -1)
    next_values[lasts] = 0
    surprises = steps.rewards + gamma * next_values - steps.q_values[rows, steps.actions]
    with np.errstate(over="ignore", invalid="ignore"):
        weights = discounts * np.exp(log_weights)
        return terms | {
            # Per decision (Precup et al. 2000): a reward is weighted only by the actions that led
            # to it.
            "importance_sampling": np.add.reduceat(weights * steps.rewards, firsts),
            # Dudik et al. 2011 for the first action, with the model's value for the rest.
            "doubly_robust": values[firsts] + (weights * surprises)[firsts],
            # Jiang and Li 2016, with the recursion written out.
            "sequential_doubly_robust": values[firsts]
            + np.add.reduceat(weights * surprises, firsts),
            _LOG_WEIGHT: log_weights[lasts],
        }


def estimates(parts: Sequence[dict[str, Array]]) -> dict[str, float]:
    """Each with the ends of a 95% bootstrap interval.

    One that overflows, or that no episode bears on, is left out.
    """
    terms = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    count = len(terms["logged_return"])
    random = np.random.default_rng(0)
    result: dict[str, float] = {}
    with np.errstate(all="ignore"):
        resamples = _RESAMPLES if count > 1 else 0
        draws = [_means(terms, random.integers(count, size=count)) for _ in range(resamples)]
        for name, value in _means(terms, np.arange(count)).items():
            result[name] = value
            finite = [draw[name] for draw in draws if np.isfinite(draw[name])]
            if finite:
                result[f"{name}_low"], result[f"{name}_high"] = np.percentile(finite, _PERCENTILES)
        if _LOG_WEIGHT in terms:
            weights = _relative(terms[_LOG_WEIGHT])
            sample_size = weights.sum() ** 2 / np.square(weights).sum()
            result["effective_sample_size"] = np.nan_to_num(sample_size)
    kept = {name: float(value) for name, value in result.items() if np.isfinite(value)}
    return kept | {"episodes": count}


def _means(terms: dict[str, Array], episodes: Array) -> dict[str, float]:
    means = {name: column[episodes].mean() for name, column in terms.items() if name != _LOG_WEIGHT}
    if _LOG_WEIGHT in terms:
        weights = _relative(terms[_LOG_WEIGHT][episodes])
        returns = terms["logged_return"][episodes]
        means["weighted_importance_sampling"] = (weights * returns).sum() / weights.sum()
    return means


def _relative(log_weights: Array) -> Array:
    """To the largest, since a long episode's own weight may be beyond a float's range."""
    weights: Array = np.exp(log_weights - log_weights.max())
    return weights
