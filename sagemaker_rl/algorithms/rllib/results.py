"""Reads RLlib's nested result into one row of plain, finite numbers under the 2019 names."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

from sagemaker_rl.config.stop import BUDGET_KEYS, ESTIMATES, RESULT_PATHS
from sagemaker_rl.job.secrecy.redaction import scrub, scrub_data

CUSTOM_METRICS = "custom_metrics"
OWN_RESULTS = "own_results"
"""Where an evaluation or an iteration lists the results that came from the user's code."""
EVALUATION_PREFIX = "evaluation/"
INTERVAL = {
    "episode_return_low": "evaluation_return_low",
    "episode_return_high": "evaluation_return_high",
}
"""The ends of the 95% interval of an evaluation's mean, in its results and in a row."""
_POLICY_RETURNS = "env_runners/module_episode_returns_mean/"
_LOSSES = {
    "total_loss": ("total_loss",),
    "policy_loss": ("policy_loss", "pi_loss", "mean_policy_loss"),
    "vf_loss": ("vf_loss", "mean_vf_loss"),
    "qf_loss": ("qf_loss",),
    "entropy": ("entropy",),
}


def flat_numbers(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, float]:
    """By paths such as `env_runners/episode_return_mean`.

    NaN, which RLlib uses for 'nothing yet', is left out.
    """
    flat: dict[str, float] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flat_numbers(value, f"{prefix}{key}/")
            continue
        if getattr(value, "shape", None) in ((), (1,)):
            value = value.item()
        if isinstance(value, numbers.Real) and math.isfinite(value):
            flat[f"{prefix}{key}"] = value if isinstance(value, int) else float(value)
    return flat


def _below(flat: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {
        key.removeprefix(prefix): value for key, value in flat.items() if key.startswith(prefix)
    }


def _own_evaluation(result: Mapping[str, Any], flat: Mapping[str, float]) -> dict[str, float]:
    """Each is named `evaluation/<key>`, wherever among RLlib's sections the user's code put it."""
    own = {}
    for path in result.get("evaluation", {}).get(OWN_RESULTS, ()):
        if (value := flat.get(EVALUATION_PREFIX + path)) is not None:
            own[
                EVALUATION_PREFIX
                + path.removeprefix("env_runners/").removeprefix(f"{CUSTOM_METRICS}/")
            ] = value
    return own


def _flat_result(result: Mapping[str, Any]) -> dict[str, float]:
    return flat_numbers({key: value for key, value in result.items() if key != "config"})


@contextlib.contextmanager
def shown_to_callbacks(result: dict[str, Any]) -> Iterator[None]:
    """Adds the names that old `on_train_result` callbacks read, and notes what they add."""
    flat = _flat_result(result)
    for name, path in RESULT_PATHS.items():
        result.setdefault(name, flat.get(path, 0 if name in BUDGET_KEYS else math.nan))
    result.setdefault("episodes_this_iter", flat.get("env_runners/num_episodes", 0))
    result.setdefault(CUSTOM_METRICS, _below(flat, f"env_runners/{CUSTOM_METRICS}/"))
    result.setdefault("policy_reward_mean", _below(flat, _POLICY_RETURNS))
    counts = {
        "num_steps_sampled": result["timesteps_total"],
        "num_steps_trained": result["num_steps_trained"],
    }
    result.setdefault("info", {"learner": result.get("learners", {}), **counts})
    known = {*result, *_flat_result(result)}
    yield
    texts = scrub_data({key: value for key, value in result.items() if isinstance(value, str)})
    result[OWN_RESULTS] = {
        scrub(key, short_words=False): value
        for key, value in (_flat_result(result) | texts).items()
        if key not in known and not key.startswith(f"{CUSTOM_METRICS}/")
    }


def metrics_row(
    result: Mapping[str, Any], previous: Mapping[str, Any], extra_keys: list[str]
) -> dict[str, Any]:
    """A training score stays at its previous value through an iteration in which no
    episode ended.
    """
    # An evaluation score or an estimate belongs only to the weights that earned it.
    previous = {
        key: value
        for key, value in previous.items()
        if not key.startswith(("evaluation", ESTIMATES))
    }
    flat = _flat_result(result)
    row: dict[str, Any] = {}
    for name, path in RESULT_PATHS.items():
        value = flat.get(path, previous.get(name))
        if name in BUDGET_KEYS:
            row[name] = value if name == "time_total_s" else int(value or 0)
        elif value is not None or not name.startswith("evaluation"):
            row[name] = value
    for name, key in INTERVAL.items():
        if (value := flat.get(f"{EVALUATION_PREFIX}env_runners/{name}")) is not None:
            row[key] = value
    learners = {
        policy: {key: value for key, value in flat_numbers(stats).items() if "/" not in key}
        for policy, stats in result.get("learners", {}).items()
        if policy != "__all_modules__" and isinstance(stats, Mapping)
    }
    for name, spellings in _LOSSES.items():
        if values := [
            stats[key] for stats in learners.values() for key in spellings if key in stats
        ]:
            row[name] = sum(values) / len(values)
    custom = {
        **_below(flat, f"env_runners/{CUSTOM_METRICS}/"),
        **_below(flat, f"{CUSTOM_METRICS}/"),
        **_below(flat, f"{OWN_RESULTS}/"),
    }
    custom = {scrub(name, short_words=False): value for name, value in custom.items()}
    row[CUSTOM_METRICS] = {**previous.get(CUSTOM_METRICS, {}), **custom}
    returns = _below(flat, _POLICY_RETURNS)
    row["policy_returns"] = returns or previous.get("policy_returns", {})
    row["learners"] = learners
    row |= {key: result[key] for key in ("epochs", ESTIMATES) if key in result}
    row |= {"ended_by_callback": True} if result.get("done") else {}
    row |= _own_evaluation(result, flat)
    if usage := flat_numbers(result.get("perf", {})):
        row["perf"] = usage
    row |= {key: value for key, value in result.get(OWN_RESULTS, {}).items() if key not in row}
    flat |= row[CUSTOM_METRICS] | {
        f"{CUSTOM_METRICS}/{key}": value for key, value in row[CUSTOM_METRICS].items()
    }
    return row | {key: flat.get(key, previous.get(key)) for key in extra_keys if key not in row}
