"""The Tune trainable that wraps a `Trainer`."""

from __future__ import annotations

import contextlib
import sys
import time
from pathlib import Path
from typing import Any, ClassVar

from ray import tune

from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.config import plan_secrets
from sagemaker_rl.errors import TrainingFault
from sagemaker_rl.job import diagnosis
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials.trainer import Trainer

ROW_KEY = "sagemaker_rl_row"
TROUBLES_KEY = "sagemaker_rl_troubles"
SAVING_KEY = "sagemaker_rl_saving_s"


class Trial(tune.Trainable):
    """Builds its algorithm in the first step, when the watchdog can already end its actor."""

    specs: ClassVar[dict[int, TrialSpec]]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        spec = cls.specs[config["trial"]].algorithm_spec
        return resources.resource_request(spec.plan, spec.placement)

    def setup(self, config: dict[str, Any]) -> None:
        self._trainer: Trainer | None = None
        self._is_sound = False
        heartbeat.beat.trial = self.trial_id
        heartbeat.start("trainer")
        interruption.listen()

    def make_spec(self) -> TrialSpec:
        return self.specs[self.config["trial"]]

    def step(self) -> dict[str, Any]:
        self._is_sound = False
        started = time.monotonic()
        try:
            if self._trainer is None:
                plan_secrets.learn((spec := self.make_spec()).plan)
                self._trainer = Trainer(spec, self._storage)
                heartbeat.report_started()
            return self._step(self._trainer)
        except Exception as error:
            if self._trainer and heartbeat.beat.fault_in_env:
                with contextlib.suppress(Exception):  # The fault below is the one to report.
                    self._trainer.close_broken_iteration(time.monotonic() - started)
                    self._save_progress(self._trainer)
            heartbeat.report_fault(error)
            # As text, because the driver may be unable to unpickle the user's exception.
            raise TrainingFault(diagnosis.report(error)) from None

    def _step(self, trainer: Trainer) -> dict[str, Any]:
        is_over = interruption.is_requested() or (trainer.is_finished and trainer.saved is not None)
        result = None if is_over else trainer.iterate()
        saved_before = trainer.saved
        saving_began = time.monotonic()
        if interruption.is_requested():
            self._save_progress(trainer, even_if_none=not heartbeat.stop_is_for_fault)
        else:
            self._is_sound = True
            trainer.save_if_due()
        # Tune adds its own clock to this, and its result must show the whole job's.
        self._time_total = trainer.row["time_total_s"]
        scores = {
            key: value for key, value in trainer.row.items() if isinstance(value, int | float)
        }
        return {
            "episode_reward_mean": float("nan"),
            **(result or {}),
            **scores,
            "time_this_iter_s": 0.0,
            "done": trainer.is_finished or interruption.is_requested(),
            ROW_KEY: None if result is None else trainer.row,
            TROUBLES_KEY: [] if result is None else trainer.new_troubles(),
            SAVING_KEY: 0 if trainer.saved is saved_before else time.monotonic() - saving_began,
        }

    def _save_progress(self, trainer: Trainer, even_if_none: bool = False) -> None:
        if even_if_none or trainer.row["timesteps_total"]:
            trainer.save(ask_workers=False)

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune calls this when anything but our own limits ends or pauses the trial."""
        if self._trainer and self._is_sound:
            self._trainer.save().copy_to(Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint: Any) -> None:
        """After a scheduler's pause. The trainer finds that checkpoint in the trial's own store."""

    def cleanup(self) -> None:
        sys.unraisablehook = _report_unless_exit
        # After a fault or a stop request the workers may be stuck, and they end with this process
        # anyway.
        if self._trainer and self._is_sound:
            self._trainer.algorithm.stop()


def _report_unless_exit(unraisable: sys.UnraisableHookArgs) -> None:
    """Ray may send SIGTERM while the process winds down, and its handler raises in a finaliser."""
    if unraisable.exc_type is not SystemExit:
        sys.__unraisablehook__(unraisable)
