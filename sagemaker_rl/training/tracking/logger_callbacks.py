"""Runs the user's Tune callbacks, such as `WandbLoggerCallback`, beside our own."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ray import tune

from sagemaker_rl.config.display import shown
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.log import warn
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials.trainable import ROW_KEY, SAVING_KEY, TROUBLES_KEY

_HOOKS = ["setup", *(name for name in vars(tune.Callback) if name.startswith("on_"))]


class _TrialView:
    """Tune's trial has only an index for a config, and a folder that goes away with the job."""

    def __init__(self, trial: Any, spec: TrialSpec, folder: Path) -> None:
        self._trial = trial
        self._name = f"trial_{spec.index:03d}"
        self.config = shown(CONFIG, spec.plan.config)
        self.evaluated_params = dict(spec.identity.choices or {})
        self._folder = folder / self._name
        self.checkpoint = None  # Or a logger would replace its files with those in Tune's storage.

    @property
    def local_path(self) -> str:
        self.init_local_path()
        return str(self._folder)

    logdir = local_path

    def init_local_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __str__(self) -> str:
        return self._name


class LoggerCallbacks(tune.Callback):
    """A callback that raises is named once for each hook, and training goes on."""

    def __init__(
        self, callbacks: Sequence[Any], specs: Mapping[int, TrialSpec], folder: Path
    ) -> None:
        self._callbacks = callbacks
        self._specs = specs
        self._folder = folder
        self._views: dict[Any, _TrialView] = {}
        self._failed: set[tuple[int, str]] = set()
        for hook in _HOOKS:
            setattr(self, hook, self._forwarding(hook))

    def _forwarding(self, hook: str) -> Callable[..., None]:
        def forward(**arguments: Any) -> None:
            if "result" in arguments and not arguments["result"].get(ROW_KEY):
                return
            for number, callback in enumerate(self._callbacks):
                try:
                    getattr(callback, hook)(**self._as_users_see_them(arguments))
                except Exception as error:
                    if (number, hook) not in self._failed:
                        name = f"{type(callback).__name__}.{hook}"
                        warn(f"{name} failed. Training goes on. {diagnosis.headline(error)}")
                    self._failed.add((number, hook))

        return forward

    def _as_users_see_them(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        seen = dict(arguments)
        if "trials" in seen:
            seen["trials"] = list(map(self._view, seen["trials"]))
        if "trial" in seen:
            seen["trial"] = self._view(seen["trial"])
        if "result" in seen:
            result = {**seen["result"], **seen["result"][ROW_KEY], "config": seen["trial"].config}
            ours = (ROW_KEY, SAVING_KEY, TROUBLES_KEY)
            seen["result"] = {key: value for key, value in result.items() if key not in ours}
        return seen

    def _view(self, trial: Any) -> _TrialView:
        if trial not in self._views:
            self._views[trial] = _TrialView(trial, self._specs[trial.config["trial"]], self._folder)
        return self._views[trial]
