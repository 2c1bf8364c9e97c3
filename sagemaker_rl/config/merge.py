"""Merges layers into a Plan. Later layers win, key by key."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from sagemaker_rl.config import schema, stop, value_types
from sagemaker_rl.config.decoding import decode
from sagemaker_rl.config.hyperparameters import hyperparameter_layer
from sagemaker_rl.config.layer import AUTO, DEFAULT, SEARCH, Layer, LayerReader, Setting
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.presets import find_preset
from sagemaker_rl.config.schema import (
    CONFIG,
    LAUNCHER,
    MODEL,
    STOP,
    STOP_FUNCTION,
    TRAINING,
    AlgorithmSchema,
    Path,
)
from sagemaker_rl.config.search import is_search
from sagemaker_rl.errors import SettingError, suggestion

_SCORE = (*TRAINING, "checkpoint_score_attr")
_ORDER = (*TRAINING, "checkpoint_score_order")
_RUN = (*TRAINING, "run")
_PROVISIONAL = Layer(AUTO, ((_RUN, "PPO"),))
"""Stands in until the env has been tried."""
_ABSENT = object()


def resolve(
    layers: Sequence[Layer],
    find_algorithm: Callable[[Any], AlgorithmSchema],
    config_defaults: Callable[[AlgorithmSchema], Mapping[Path, Any]],
    choices: Sequence[Layer] = (),
) -> Plan:
    """`choices` are those of `auto`, which yield to all other layers but for the algorithm."""
    if preset := decode(_last_value(layers, (*LAUNCHER, "preset"))):
        layers = [find_preset(str(preset).strip()).layer, *layers]
    if _leaves_algorithm_open(layers):
        algorithm_choice, *others = sorted(choices, key=lambda own: own.entries[0][0] != _RUN) or [
            _PROVISIONAL
        ]
        layers = [*others, *layers, algorithm_choice]
    run = _last_value(layers, _RUN)
    if is_search(run):
        raise SettingError(
            "'rl.training.run' cannot be a search space. Start one job for each algorithm.", "run"
        )
    algorithm = find_algorithm(value_types.unquote(run).strip() if isinstance(run, str) else run)
    custom_module = _last_value(layers, (*CONFIG, "rl_module_spec")) is not None

    launcher = asdict(schema.LauncherSettings())
    defaults = {(*LAUNCHER, key): value for key, value in launcher.items() if value is not None}
    defaults |= {(*TRAINING, key): value for key, value in schema.TRAINING_DEFAULTS.items()}
    defaults |= {(*CONFIG, *path): value for path, value in config_defaults(algorithm).items()}
    lowest = {path: Setting(value, DEFAULT, path) for path, value in defaults.items()}
    plan = Plan(algorithm, lowest, defaults=lowest)
    for layer in layers:
        plan = with_layer(plan, layer, custom_module)
    if plan.get(*CONFIG, "env") is None and not algorithm.learns_from_logged_data:
        raise SettingError(
            'No env is set. Add "env": "CartPole-v1", say, to the \'training\' dictionary.'
        )
    return _with_checked_result_names(plan)


def awaits_auto(plan: Plan) -> bool:
    return plan.settings[_RUN].source == _PROVISIONAL.source


def _leaves_algorithm_open(layers: Sequence[Layer]) -> bool:
    run = decode(_last_value(layers, _RUN))
    if run is not None and not (isinstance(run, str) and run.strip().lower() == "auto"):
        return False
    if _last_value(layers, (*CONFIG, "logged_data")):
        raise SettingError(
            "`auto` learns from an env. For logged data, set 'rl.training.run' to BC, MARWIL, BCQ "
            "or CQL.",
            "logged_data",
        )
    return True


def choose(plan: Plan, values: Mapping[Path, Any]) -> Plan:
    """One trial's plan, with a value for each search space. It is checked like any other value."""
    custom_module = plan.get(*CONFIG, "rl_module_spec") is not None
    for path, value in values.items():
        # A search over a whole dictionary still yields to keys that a higher layer set inside it.
        others = {other: setting for other, setting in plan.settings.items() if other != path}
        inside = {other: setting for other, setting in others.items() if _starts_with(other, path)}
        plan = replace(plan, settings=others)
        plan = with_layer(plan, Layer(SEARCH, ((path, value),)), custom_module)
        plan = replace(plan, settings={**plan.settings, **inside})
    return plan


def extend(plan: Plan, layer: Layer) -> Plan:
    """Adds one more layer on top."""
    custom_module = plan.get(*CONFIG, "rl_module_spec") is not None
    return _with_checked_result_names(with_layer(plan, layer, custom_module))


def launcher_hyperparameters(hyperparameters: Mapping[str, Any]) -> schema.LauncherSettings:
    """The launcher's settings as every host knows them. Only the head reads the script's."""
    layers = [hyperparameter_layer(hyperparameters)]
    values = {}
    for key, convert in schema.LAUNCHER_KINDS.items():
        value = _last_value(layers, (*LAUNCHER, key))
        if value is not None:
            with contextlib.suppress(value_types.WrongValue):  # The head reports it.
                values[key] = convert(value)
    return schema.LauncherSettings(**values)


def with_layer(plan: Plan, layer: Layer, custom_module: bool) -> Plan:
    reader = LayerReader(plan.algorithm, plan.settings, custom_module)
    reader.read(layer)
    settings = dict(plan.settings)
    for path in dict.fromkeys(reader.cleared):
        if fallback := settings.pop(path).behind or plan.defaults.get(path):
            settings[path] = fallback
    if (
        _SCORE in reader.settings
        and _ORDER in settings
        and settings[_ORDER].spelled[-1] != _ORDER[-1]
    ):
        del settings[_ORDER]  # It came from the `min-` of the score that is now replaced.
    adds_limits = any(path[:-1] == STOP for path in reader.settings)
    if adds_limits and STOP in settings and settings[STOP].value:
        settings[STOP_FUNCTION] = settings[STOP]
    for path in reader.settings:
        if path[:-1] == CONFIG:
            for superseded in schema.SUPERSEDES.get(path[-1], ()):
                settings.pop((*CONFIG, superseded), None)
    for path, setting in reader.settings.items():
        inside = [other for other in settings if other != path and _starts_with(other, path)]
        if inside and isinstance(setting.value, dict) and not setting.value:
            continue  # An empty dictionary merges into what is there.
        for other in inside:
            del settings[other]
        for length in range(len(path)):
            if path[:length] in settings and path[:length] != MODEL:
                del settings[path[:length]]
        settings[path] = setting if setting.behind else setting.over(settings.get(path))
    return replace(plan, settings=settings).noted(*reader.notices)


def _with_checked_result_names(plan: Plan) -> Plan:
    def checked(key: str, setting: Setting, what: str) -> str:
        name = stop.result_name(
            key, plan.has_callbacks, bool(plan.option("custom_evaluation_function"))
        )
        if name is None:
            raise setting.error(
                f"Unknown {what} '{key}' in {setting.origin}. {suggestion(key, stop.RESULT_NAMES)}"
            )
        if name.startswith("evaluation") and not plan.option("evaluation_interval"):
            raise setting.error(
                f"The {what} '{key}' in {setting.origin} needs `evaluation_interval` to be set."
            )
        if name in stop.LOGGED_RESULTS and not (
            plan.algorithm.learns_from_logged_data or plan.has_callbacks
        ):
            raise setting.error(
                f"The {what} '{key}' in {setting.origin} exists only in training from logged data."
            )
        return name

    for key in plan.limits:
        checked(key, plan.settings[(*STOP, key)], "stop key")
    if not (key := plan.get(*_SCORE)):
        return plan
    score = plan.settings[_SCORE]
    changes = {_SCORE: replace(score, value=checked(key.removeprefix("min-"), score, "result"))}
    if key.startswith("min-"):
        changes[_ORDER] = replace(score, value="min")
        if plan.get(*_ORDER) == "max":
            plan = plan.noted(
                f"Dropped {plan.settings[_ORDER].origin}: the `min-` in {score.origin} wins."
            )
    return replace(plan, settings={**plan.settings, **changes})


def _last_value(layers: Sequence[Layer], wanted: Path) -> Any:
    """Looks a value up before the layers are read, for the few that decide how they are read."""
    found = None
    for layer in layers:
        for path, value in layer.entries:
            if _starts_with(wanted, path):
                for key in wanted[len(path) :]:
                    value = decode(value)
                    value = value.get(key, _ABSENT) if isinstance(value, Mapping) else _ABSENT
                found = found if value is _ABSENT else value
    return found


def _starts_with(path: Path, prefix: Path) -> bool:
    return path[: len(prefix)] == prefix
