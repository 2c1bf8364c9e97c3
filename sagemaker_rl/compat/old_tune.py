"""Names that `ray.tune` has lost, and its ways to run an experiment with no launcher."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from sagemaker_rl.compat import old_script
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import script_exit

_LOST_ARGUMENTS = ("queue_trials", "with_server", "server_port", "trial_executor")
_OLD_KEYS = ("num_workers", "num_sgd_iter", "sgd_minibatch_size", "sample_batch_size")
_IN_RLLIB = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL", "CQL")


def repair(tune: ModuleType) -> None:
    names = vars(tune)
    names.setdefault("function", _unchanged)
    for name, replacement in (("run", _run), ("run_experiments", _run_experiments)):
        names[name] = functools.wraps(names[name])(functools.partial(replacement, names[name]))


def _unchanged(function: Any) -> Any:
    """Before Ray 0.8, `tune.function` marked a function as a value and not a search space."""
    return function


def _run(original: Callable[..., Any], run_or_experiment: Any, *more: Any, **options: Any) -> Any:
    if not _is_for_us(run_or_experiment, options.get("config")):
        return original(run_or_experiment, *more, **_without_lost(options))
    from sagemaker_rl.compat import plain_script

    options |= zip(("name", "stop", "config"), more, strict=False)
    return plain_script.train({"run": run_or_experiment, **options})


def _run_experiments(
    original: Callable[..., Any], experiments: Any, *more: Any, **options: Any
) -> Any:
    given = list(experiments.values()) if isinstance(experiments, Mapping) else []
    if len(given) != 1 or not _is_for_us(given[0].get("run"), given[0].get("config")):
        return original(experiments, *more, **_without_lost(options))
    from sagemaker_rl.compat import plain_script

    options |= zip(("scheduler",), more, strict=False)
    return plain_script.train({**given[0], **options}).trials


def _without_lost(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in _LOST_ARGUMENTS}


def _is_for_us(run: Any, config: Any) -> bool:
    """A current script that Tune can run by itself is left to it."""
    from ray.tune.registry import TRAINABLE_CLASS

    if script_exit.has_launcher() or not isinstance(run, str | type):
        return False
    from sagemaker_rl.algorithms.rllib import algorithm_settings, tune_registry

    try:
        algorithm_settings.algorithm_class(run)
    except UserError:
        return False
    has_old_keys = isinstance(config, Mapping) and any(key in config for key in _OLD_KEYS)
    is_unknown_to_tune = (
        isinstance(run, str)
        and run not in _IN_RLLIB
        and not tune_registry.lookup(TRAINABLE_CLASS, run)
    )
    return old_script.is_running() or has_old_keys or is_unknown_to_tune
