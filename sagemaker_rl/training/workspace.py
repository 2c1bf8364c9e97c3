"""What the steps of a job share: its folders, their copy on S3, and what earlier starts left."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.export.validation import Validator
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.checkpoints import starting_point
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials
from sagemaker_rl.training.checkpoints.fingerprint import Fingerprints
from sagemaker_rl.training.checkpoints.s3_sync import S3Sync
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.publishing import model_swap
from sagemaker_rl.training.trials.metrics_log import MetricsLog

if TYPE_CHECKING:
    from sagemaker_rl.training.prepare.trial_spec import TrialSpec
    from sagemaker_rl.training.search.population import Population
    from sagemaker_rl.training.search.suggestions import Suggestions
    from sagemaker_rl.training.tracking.mlflow_tracker import MlflowTracker


class Workspace:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.event_log = EventLog(job.intermediate_dir)
        self.stop_signal = StopSignal()
        self.s3 = S3Sync(job.checkpoint_dir)
        self.fingerprints = Fingerprints(job)
        self.cleanup = contextlib.ExitStack()
        """Close it when the job ends."""
        self.cleanup.callback(self.s3.close)
        self.suggestions: Suggestions | None = None
        """With a `search_alg`, where the trials come from that are not made yet."""
        self.population: Population | None = None
        self.tracker: MlflowTracker | None = None
        self.logger_callbacks: Sequence[Any] = ()
        """Kept out of the plan, since they hold open files and connections, and plans travel."""
        self.more_log_lines: Callable[[Mapping[str, Any]], list[str]] = lambda _: []
        """For an iteration's row, in the form that an older launcher's metrics are read from."""
        self._restore_points: dict[str, Checkpoint] = {}
        self._checkpoint_uri: str | None = None
        self._earlier_by_uri: dict[str | None, EarlierTrials] = {}

    def open_s3(self, settings: LauncherSettings) -> None:
        """Fetches the checkpoints. Call it again if a hook may have changed the settings."""
        if self.job.is_only_checking:
            self.s3.check(settings)
        else:
            self.s3.open(settings)
        self._checkpoint_uri = settings.checkpoint_uri

    def open_tracker(self, settings: LauncherSettings) -> None:
        if self.tracker or not (settings.mlflow_uri or settings.mlflow_experiment):
            return
        from sagemaker_rl.training.tracking.mlflow_tracker import MlflowTracker

        self.tracker = MlflowTracker(self.job, settings, self.stop_signal)
        if not self.job.is_only_checking:
            self.cleanup.enter_context(self.tracker)

    def track(self, specs: Sequence[TrialSpec]) -> None:
        if self.tracker:
            self.tracker.specs = specs

    def earlier_trials(self) -> EarlierTrials:
        """As this start found them, with those that `open_s3` has fetched."""
        if self._checkpoint_uri not in self._earlier_by_uri:
            if not self.job.is_only_checking:
                model_swap.recover(self.job.model_dir)
            earlier = EarlierTrials(self.job.checkpoint_dir, self.job.model_dir)
            self._earlier_by_uri = {self._checkpoint_uri: earlier}
        return self._earlier_by_uri[self._checkpoint_uri]

    def take_up_earlier_work(self) -> None:
        """The first write to the job's folders, so it follows all checks."""
        if self.job.is_only_checking:
            return
        earlier = self.earlier_trials()
        log = self.metrics_log()
        if not earlier.trials:
            log.check_is_ours()
        earlier.rescue_published(log.file)

    def restore_point(self, location: str | None) -> Checkpoint | None:
        """The checkpoint that `restore` names, or else the one in the channel `checkpoint`."""
        channel = self.job.channel_dir("checkpoint")
        if not location and not (channel.is_file() or any(channel.glob("*"))):
            return None
        location = str(location or channel)
        if location not in self._restore_points:
            checkpoint = starting_point.find_checkpoint(location, self.job.caller_dir, self.cleanup)
            self._restore_points[location] = checkpoint
            # `set_up_checkpoint` hands the folder back as `restore`.
            self._restore_points[str(checkpoint.folder)] = checkpoint
        return self._restore_points[location]

    def metrics_log(self) -> MetricsLog:
        return MetricsLog(self.job.intermediate_dir)

    @functools.cached_property
    def validator(self) -> Validator:
        """Its process starts at the first use."""
        return self.cleanup.enter_context(contextlib.closing(Validator()))
