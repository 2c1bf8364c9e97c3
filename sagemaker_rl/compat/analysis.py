"""The parts of Tune's `ExperimentAnalysis` that 2019 scripts read after training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sagemaker_rl.algorithms.rllib.results import flat_numbers
from sagemaker_rl.errors import UserError, suggestion
from sagemaker_rl.training.prepare.experiment_dict import tune_experiment
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_SCOPES = ("last", "all")


class _CheckpointPath(str):
    @property
    def value(self) -> str:
        return str(self)


def as_old_result(row: Mapping[str, Any]) -> dict[str, Any]:
    """An iteration's results, with NaN for a reward that is not known yet."""
    unknown = {key: float("nan") for key, own in row.items() if own is None and "reward" in key}
    return {**row, **unknown, "info": {"learner": row.get("learners", {})}}


class Trial:
    status = "TERMINATED"

    def __init__(self, spec: TrialSpec) -> None:
        self.score = spec.plan.trial_score
        self.logdir = str(spec.store.folder)
        self.config = tune_experiment(spec.plan, self.logdir)["training"]["config"]
        self.rows = [as_old_result(row) for row in spec.store.history()]
        self.last_result = self.rows[-1] if self.rows else {}
        self.checkpoints = {
            _CheckpointPath(own.folder): own.record.metrics for own in spec.store.recorded()
        }
        self.checkpoint = next(reversed(self.checkpoints), None)


class Analysis:
    def __init__(self, specs: Sequence[TrialSpec]) -> None:
        self.trials = list(map(Trial, specs))
        self._score = self.trials[0].score

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> Trial:
        if scope not in _SCOPES:
            raise UserError(f"The scope must be one of {', '.join(_SCOPES)}, not '{scope}'.")
        first = -1 if scope == "last" else 0
        results = [(trial, row) for trial in self.trials for row in trial.rows[first:]]
        best: Trial = self._best_of(results, metric, mode)
        return best

    def get_best_config(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return self.get_best_trial(*arguments, **options).config

    def get_best_logdir(self, *arguments: Any, **options: Any) -> str:
        return self.get_best_trial(*arguments, **options).logdir

    def get_best_checkpoint(
        self, trial: Trial | str | None = None, metric: str | None = None, mode: str | None = None
    ) -> str:
        return str(self._best_of(list(self._trial(trial).checkpoints.items())[::-1], metric, mode))

    def get_last_checkpoint(self, trial: Trial | str | None = None) -> str | None:
        return self._trial(trial).checkpoint

    def get_trial_checkpoints_paths(
        self, trial: Trial | str, metric: str = "training_iteration"
    ) -> list[tuple[str, float]]:
        return _values(list(self._trial(trial).checkpoints.items()), metric)

    @property
    def best_trial(self) -> Trial:
        return self.get_best_trial()

    @property
    def best_config(self) -> dict[str, Any]:
        return self.get_best_config()

    @property
    def best_checkpoint(self) -> str:
        return self.get_best_checkpoint()

    def dataframe(self) -> Any:
        """A row with each trial's last results."""
        return _table(
            [{**own.last_result, "config": own.config, "logdir": own.logdir} for own in self.trials]
        )

    @property
    def trial_dataframes(self) -> dict[str, Any]:
        return {trial.logdir: _table(trial.rows) for trial in self.trials}

    def _trial(self, given: Trial | str | None) -> Trial:
        if isinstance(given, str):
            return {trial.logdir: trial for trial in self.trials}[given]
        return given or self.get_best_trial()

    def _best_of(self, results: list[Any], metric: str | None, mode: str | None) -> Any:
        best = min if (mode or self._score.mode) == "min" else max
        return best(_values(results, metric or self._score.key), key=lambda pair: pair[1])[0]


def _values(results: list[tuple[Any, Mapping[str, Any]]], metric: str) -> list[tuple[Any, float]]:
    """Of those that have the metric."""
    flat = [(owner, flat_numbers(row)) for owner, row in results]
    if found := [(owner, numbers[metric]) for owner, numbers in flat if metric in numbers]:
        return found
    names = {name for _, numbers in flat for name in numbers}
    raise UserError(f"No trial has reported '{metric}'. {suggestion(metric, names)}")


def _table(rows: list[dict[str, Any]]) -> Any:
    import pandas

    return pandas.json_normalize(rows, sep="/")
