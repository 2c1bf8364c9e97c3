"""The launcher of an experiment that is given as data."""

from __future__ import annotations

import contextlib
from typing import Any

from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class ExperimentLauncher(SageMakerRayLauncher):
    _has_a_script = False

    def __init__(self, experiment: Any) -> None:
        super().__init__()
        self._experiment = experiment

    def get_experiment_config(self) -> Any:
        return self._experiment

    def _pointing_at_settings(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
