"""The Plan: every setting of a job after merging, with where each came from."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sagemaker_rl.config.display import shown
from sagemaker_rl.config.layer import Setting
from sagemaker_rl.config.schema import (
    CONFIG,
    EVALUATION,
    LAUNCHER,
    REPLAY,
    STOP,
    STOP_FUNCTION,
    TRAINING,
    AlgorithmSchema,
    LauncherSettings,
    Path,
    dotted,
)
from sagemaker_rl.config.search import is_search


@dataclass(frozen=True)
class Score:
    """The result that ranks checkpoints and trials."""

    key: str
    higher_is_better: bool = True

    @property
    def mode(self) -> str:
        """As Tune names it."""
        return "max" if self.higher_is_better else "min"

    def of(self, metrics: Mapping[str, Any]) -> float:
        """Higher is better. A result that is not there yet ranks below all others."""
        value = metrics.get(self.key)
        if value is None:
            return float("-inf")
        return value if self.higher_is_better else -value


@dataclass(frozen=True)
class Adjustment:
    """A value that follows from something other than a layer, such as the env or the hosts."""

    path: Path
    value: Any
    source: str
    notice: str | None = None


@dataclass(frozen=True)
class Plan:
    algorithm: AlgorithmSchema
    settings: Mapping[Path, Setting]
    notices: tuple[str, ...] = ()
    defaults: Mapping[Path, Setting] = field(default_factory=dict)
    """Our own layer, below all others."""

    def get(self, *path: Any, default: Any = None) -> Any:
        return self.settings[path].value if path in self.settings else default

    def section(self, *prefix: Any) -> dict[Any, Any]:
        """The settings below `prefix` as a new nested dictionary."""
        return nest(
            (path[len(prefix) :], setting.value)
            for path, setting in self.settings.items()
            if path[: len(prefix)] == prefix and path != prefix
        )

    def option(self, key: str) -> Any:
        """A plain key of `config`, or else RLlib's default for it."""
        return self.get(*CONFIG, key, default=self.algorithm.defaults.get(key))

    def is_set_by_user(self, *path: Any) -> bool:
        """A preset counts, since the user chose it."""
        return path in self.settings and self.settings[path].is_by_user

    def adjusted(self, *adjustments: Adjustment) -> Plan:
        settings = dict(self.settings)
        for adjustment in adjustments:
            path = adjustment.path
            is_ours = not self.is_set_by_user(*path)
            settings[path] = Setting(adjustment.value, adjustment.source, path, is_ours=is_ours)
        notices = [adjustment.notice for adjustment in adjustments if adjustment.notice]
        return replace(self, settings=settings).noted(*notices)

    def without(self, *paths: Path) -> Plan:
        """With our defaults, or RLlib's, in the place of these settings."""
        settings = {path: setting for path, setting in self.settings.items() if path not in paths}
        settings |= {path: self.defaults[path] for path in paths if path in self.defaults}
        return replace(self, settings=settings)

    def noted(self, *notices: str) -> Plan:
        return replace(self, notices=(*self.notices, *notices))

    @property
    def config(self) -> dict[str, Any]:
        return self.section(*CONFIG)

    @property
    def launcher(self) -> LauncherSettings:
        return LauncherSettings(**self.section(*LAUNCHER))

    @property
    def limits(self) -> dict[str, float]:
        limits = self.section(*STOP).items()
        return {
            key: limit
            for key, limit in limits
            if limit is not None and (*STOP, key) != STOP_FUNCTION
        }

    @property
    def stopper(self) -> Any:
        """A stop function or Tune `Stopper`, if the script gave one.

        Hyperparameters may add limits beside it.
        """
        return self.get(*STOP_FUNCTION, default=self.get(*STOP))

    @property
    def may_be_stopped_by_tune(self) -> bool:
        """Whether more than its limits can end a trial."""
        return bool(self.stopper) or self.get(*TRAINING, "scheduler") is not None

    @property
    def result_keys(self) -> dict[str, Setting]:
        """Those that the job stops or ranks by, each with the setting that names it."""
        keys = {key: self.settings[(*STOP, key)] for key in self.limits}
        return keys | (
            {self.score.key: self.settings[(*TRAINING, "checkpoint_score_attr")]}
            if self.score
            else {}
        )

    @property
    def score(self) -> Score | None:
        key = self.get(*TRAINING, "checkpoint_score_attr")
        return Score(key, self.get(*TRAINING, "checkpoint_score_order") != "min") if key else None

    @property
    def trial_score(self) -> Score:
        return self.score or Score("episode_reward_mean")

    @property
    def has_callbacks(self) -> bool:
        return any(key.startswith("callbacks") and value for key, value in self.config.items())

    @property
    def searched_paths(self) -> list[Path]:
        return [path for path, setting in self.settings.items() if is_search(setting.value)]

    @property
    def is_sweep(self) -> bool:
        return bool(self.searched_paths) or self.get(*TRAINING, "num_samples", default=1) > 1

    @property
    def has_evaluation_data(self) -> bool:
        """Whether `evaluation_config` sets its env apart from training's."""
        return bool(self.get(*EVALUATION, "env") or self.section(*EVALUATION, "env_config"))

    @property
    def tests_on_evaluation_data(self) -> bool:
        """An empty `test_env_config` is the user's word that this env draws fresh luck."""
        launcher = self.launcher
        own = launcher.test_env_config
        theirs = self.section(*CONFIG, "env_config") | self.section(*EVALUATION, "env_config")
        is_same = own is None or (bool(own) and repr(theirs | dict(own)) == repr(theirs))
        return launcher.has_requirements and self.has_evaluation_data and is_same

    def flat_json(self) -> dict[str, Any]:
        """What a checkpoint stores, and a resumed job compares.

        It has never held a function beside limits.
        """
        return {
            dotted(path): shown(path, setting.value)
            for path, setting in self.settings.items()
            if path != STOP_FUNCTION
        }

    def with_sources(self) -> dict[str, tuple[Any, str]]:
        return {
            dotted(path): (shown(path, setting.value), _source(path, setting))
            for path, setting in self.settings.items()
        }

    def params(self) -> dict[str, Any]:
        """The content of params.json."""
        values = nest(
            (tuple(map(str, path)), shown(path, setting.value))
            for path, setting in self.settings.items()
        )
        sources = {dotted(path): setting.source for path, setting in self.settings.items()}
        # In 2019 the file was RLlib's config, and scripts read it as such.
        config = values["training"]["config"]
        return {**config, "model": config.get("model_config", {}), **values, "sources": sources}

    def describe(self) -> str:
        # With " = " and not ": ", no line here can match a metric's regular expression.
        rows = []
        for name, (value, source) in sorted(self.with_sources().items()):
            text = f"{name} = {json.dumps(value)}"
            rows.append(f"  {text[:200]:<72}  [{source}]")
        heading = f"Effective settings (all others are the defaults of {self.algorithm.name}):"
        return "\n".join([heading, *rows, *dict.fromkeys(self.notices), *self._what_runs()])

    def _what_runs(self) -> list[str]:
        algorithm = self.algorithm
        if not algorithm.stands_for:
            return []
        replay = ""
        if algorithm.fills_a_buffer_first:
            is_prioritised = "Prioritized" in self.get(*REPLAY, "type", default="")
            replay = " and prioritised replay" if is_prioritised else " and uniform replay"
        return [
            f"{algorithm.stands_for} runs as {algorithm.name} with "
            f"{self.option('num_env_runners')} parallel runner(s){replay}. They sample in step "
            "with the learner, not asynchronously, and all explore alike."
        ]


def _source(path: Path, setting: Setting) -> str:
    if setting.spelled == path:
        return setting.source
    return f"{setting.source}, as {'.'.join(map(str, setting.spelled[1:]))}"


def nest(entries: Iterable[tuple[Path, Any]]) -> dict[Any, Any]:
    tree: dict[Any, Any] = {}
    for path, value in entries:
        branch = tree
        for key in path[:-1]:
            branch = branch.setdefault(key, {})
        branch[path[-1]] = dict(value) if type(value) is dict else value
    return tree
