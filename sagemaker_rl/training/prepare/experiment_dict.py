"""The experiment dictionary that passes through the launcher's hooks, to and from a Plan."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.tune.stopper import Stopper

from sagemaker_rl.algorithms.rllib import algorithm_settings
from sagemaker_rl.config import merge, stop
from sagemaker_rl.config.hyperparameters import hyperparameter_layer, repeat_notices
from sagemaker_rl.config.layer import DEFAULT, HOOK, SCRIPT, Layer
from sagemaker_rl.config.legacy_keys import rules_for
from sagemaker_rl.config.near_misses import near_miss_notices
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, STOP, TRAINING, Path, dotted
from sagemaker_rl.config.search import RANGES, Range
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment

_ABSENT = object()


def make_plan(
    experiment: Any, hyperparameters: Mapping[str, Any], cpus: int, choices: Sequence[Layer] = ()
) -> Plan:
    """`choices` are those of `auto`."""
    layers = [
        Layer(SCRIPT, (((), plain_experiment(experiment)),), getattr(experiment, "places", None)),
        hyperparameter_layer(hyperparameters),
    ]
    plan = merge.resolve(
        layers,
        algorithm_settings.find_algorithm,
        functools.partial(algorithm_settings.config_defaults, cpus=cpus),
        choices,
    )
    return _with_tune_spaces(plan).noted(
        *repeat_notices(hyperparameters),
        *near_miss_notices(hyperparameters, plan.algorithm),
        *_range_notices(plan),
    )


def _range_notices(plan: Plan) -> Iterator[str]:
    """An env may want just such a dictionary, so it is not ours to read."""
    for path in plan.settings if plan.get(*TRAINING, "num_samples") > 1 else ():
        if "env_config" in path[:-2] and path[-1] in RANGES:
            yield (
                f"'{dotted(path[:-1])}' reaches the env as a dictionary, and is not searched. To "
                f"search it, use `grid_search`, or `tune.{path[-1]}` in the script."
            )


def _with_tune_spaces(plan: Plan) -> Plan:
    settings = dict(plan.settings)
    for path, setting in plan.settings.items():
        if isinstance(space := setting.value, Range):
            name = space.name
            if isinstance(space.low, int):  # The setting takes only whole numbers.
                name = "lograndint" if name == "loguniform" else "randint"
            bounds = (space.low, space.high)
            domain = getattr(tune, name)(*(map(int, bounds) if "randint" in name else bounds))
            settings[path] = replace(setting, value=domain)
    return replace(plan, settings=settings)


class _AnswersToOldNames(dict[str, Any]):
    """Holds only current keys, as Tune demands, but a 2019 script can read its own from it."""

    old_names: dict[str, Any]

    def __missing__(self, key: str) -> Any:
        return self.old_names[key]

    def get(self, key: str, default: Any = None) -> Any:
        return super().get(key, self.old_names.get(key, default))


@dataclass(frozen=True)
class _FunctionOrLimits(Stopper):
    """Tune takes a function or limits, and a job may have both."""

    stopper: Any
    limits: Mapping[str, float]

    def __call__(self, trial_id: str, result: Mapping[str, Any]) -> bool:
        return bool(self.stopper(trial_id, result)) or stop.reached(self.limits, result) is not None

    def stop_all(self) -> bool:
        return isinstance(self.stopper, Stopper) and bool(self.stopper.stop_all())


def _stop_rule(plan: Plan) -> Any:
    if not (plan.stopper and plan.limits):
        return plan.stopper or plan.limits
    if isinstance(plan.stopper, list):
        return [_FunctionOrLimits(stopper, plan.limits) for stopper in plan.stopper]
    return _FunctionOrLimits(plan.stopper, plan.limits)


def tune_experiment(plan: Plan, storage_path: str) -> dict[str, Any]:
    """A dictionary that stock `run_experiments` accepts."""
    config = _AnswersToOldNames(plan.config)
    config.old_names = {
        "framework": "torch",
        "use_pytorch": True,
        "model": config.setdefault("model_config", {}),
    }
    for path, rule in rules_for(plan.algorithm).items():
        if (
            path[:-1] == CONFIG
            and rule.new
            and (*TRAINING, *rule.new[0].split(".")) in plan.settings
        ):
            config.old_names[path[-1]] = plan.get(*TRAINING, *rule.new[0].split("."))
    own = plan.section(*TRAINING)
    training = _AnswersToOldNames(
        run=plan.algorithm.name,
        config=config,
        stop=_stop_rule(plan),
        num_samples=own["num_samples"],
        storage_path=storage_path,
        checkpoint_config={
            "checkpoint_frequency": own["checkpoint_freq"],
            "checkpoint_at_end": True,
            "num_to_keep": own["keep_checkpoints_num"],
        },
        **({"restore": own["restore"]} if own.get("restore") else {}),
    )
    training.old_names = {
        **own,
        "env": config.get("env"),
        "checkpoint_at_end": True,
        "local_dir": storage_path,
    }
    return {"training": training}


def with_changes(plan: Plan, handed_out: Mapping[str, Any], returned: Any, cpus: int) -> Plan:
    """Applies what an overriding hook did to the dictionary from `tune_experiment`."""
    changes = list(_changes((), handed_out, plain_experiment(returned)))
    removed = [path for path, value in changes if value is _ABSENT]
    # Limits that a hook puts in the place of a stop function do not merge with it.
    removed += [STOP] if any(path == STOP for path, _ in changes) else []
    layer = Layer(HOOK, tuple(change for change in changes if change[1] is not _ABSENT))
    kept = dict(plan.settings)
    for gone in removed:
        kept = {path: setting for path, setting in kept.items() if path[: len(gone)] != gone}
    keeps_algorithm = not any(path == (*TRAINING, "run") for path, _ in changes)
    if keeps_algorithm and all(len(path) > 2 or path == STOP for path in removed):
        return _with_tune_spaces(merge.extend(replace(plan, settings=kept), layer))
    # Another algorithm takes other settings, so all layers are read again.
    by_source: dict[str, list[tuple[Path, Any]]] = {}
    for path, setting in kept.items():
        if setting.source != DEFAULT:
            by_source.setdefault(setting.source, []).append((path, setting.value))
    layers = [Layer(source, tuple(entries)) for source, entries in by_source.items()]
    defaults = functools.partial(algorithm_settings.config_defaults, cpus=cpus)
    resolved = merge.resolve([*layers, layer], algorithm_settings.find_algorithm, defaults)
    return _with_tune_spaces(resolved).noted(*plan.notices)


def _changes(path: Path, old: Any, new: Any) -> Iterator[tuple[Path, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and path[-1:] != ("policies",):
        for key in {**old, **new}:
            yield from _changes(
                (*path, key), dict.get(old, key, _ABSENT), dict.get(new, key, _ABSENT)
            )
    elif old is not new and (type(old) is not type(new) or repr(old) != repr(new)):
        yield path, new
