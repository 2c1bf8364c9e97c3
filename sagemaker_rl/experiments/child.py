"""The process that `train` starts. It reads its request from standard input."""

from __future__ import annotations

import json
import pickle
import signal
import sys
from typing import TYPE_CHECKING, Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.experiments.launcher import ExperimentLauncher
from sagemaker_rl.job import diagnosis, exit_codes

if TYPE_CHECKING:
    from sagemaker_rl.training.prepare.trial_spec import TrialSpec


class _CalledLauncher(ExperimentLauncher):
    _prints_failure = False  # The caller raises it.
    has_passed_checks = False

    def _prepare(self, config: Any) -> list[TrialSpec]:
        specs = super()._prepare(config)
        self.has_passed_checks = True
        return specs


def main(failure_descriptor: int) -> None:
    exit_codes.signal_when_parent_dies(signal.SIGTERM)
    exit_codes.exit_on_stop_signals()
    launcher = None
    try:
        with exit_codes.failures_reported(prints=False):
            request = pickle.load(sys.stdin.buffer)
            request.register()
            launcher = _CalledLauncher(request.experiment)
            launcher.train_main()
    except SystemExit as exit:
        if error := exit.__cause__:
            has_begun = launcher is not None and launcher.has_passed_checks
            is_mistake = not has_begun or isinstance(diagnosis.root_cause(error), UserError)
            with open(failure_descriptor, "w") as file:
                json.dump({"is_mistake": is_mistake, "text": diagnosis.report(error)}, file)
        raise
