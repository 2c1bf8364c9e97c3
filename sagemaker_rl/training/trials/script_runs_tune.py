"""For scripts that call `run_experiments` themselves: our trainable, under the algorithm's name."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from ray import cloudpickle, tune

from sagemaker_rl.algorithms.rllib.algorithm_settings import class_for
from sagemaker_rl.cluster import startup
from sagemaker_rl.config import merge, stop
from sagemaker_rl.config.layer import SCRIPT, Layer
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, STOP, TRAINING, dotted
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.training.checkpoints import resume, setting_changes
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials, searched_names
from sagemaker_rl.training.checkpoints.fingerprint import Fingerprints
from sagemaker_rl.training.checkpoints.store import Checkpoint, read_checkpoint
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.hosts.shared_cluster import SharedCluster
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing import publisher
from sagemaker_rl.training.trials.metrics_log import MetricsLog
from sagemaker_rl.training.trials.progress import log_line, trouble_line
from sagemaker_rl.training.trials.trainable import ROW_KEY, TROUBLES_KEY, Trial
from sagemaker_rl.training.workspace import Workspace


@dataclass(frozen=True)
class ScriptRunsTune:
    plan: Plan
    room: Room
    checkpoint_dir: Path
    intermediate_dir: Path
    scratch_dir: Path
    earlier: EarlierTrials
    job: Job

    @classmethod
    def register(cls, workspace: Workspace, plan: Plan, room: Room) -> ScriptRunsTune:
        if plan.launcher.uses_rollout_workers:
            raise UserError(
                "Rollout workers need the launcher's own `launch`, and this script replaces it."
            )
        for key in (
            "scheduler",
            "search_alg",
            "time_budget_s",
            "max_concurrent_trials",
            "callbacks",
        ):
            if plan.get(*TRAINING, key) is not None:
                raise UserError(
                    f"`{key}` needs the launcher's own `launch`, and this script replaces it. Give "
                    "it to your own call of Tune."
                )
        workspace.open_tracker(plan.launcher)
        print(plan.describe(), flush=True)
        workspace.take_up_earlier_work()
        job = workspace.job
        # The registry's entry is about to become ours, so the plan must hold the class itself.
        run = class_for(plan)
        launch = cls(
            plan=plan.adjusted(Adjustment((*TRAINING, "run"), run, SCRIPT)),
            room=room,
            checkpoint_dir=job.checkpoint_dir,
            intermediate_dir=job.intermediate_dir,
            scratch_dir=startup.scratch_dir(),
            # Read again, now that the published checkpoint is back among its trial's.
            earlier=EarlierTrials(job.checkpoint_dir, job.model_dir),
            job=job,
        )
        name = plan.algorithm.name
        trainable = type(name, (ScriptTrial,), {"launch": launch, "__module__": __name__})
        tune.register_trainable(name, trainable)
        return launch

    def plan_for(self, config: dict[str, Any]) -> Plan:
        """The script may have changed the config that we made, and Tune has chosen its values."""
        # Tune holds the stop rule, which may have changed too.
        base = {path: s for path, s in self.plan.settings.items() if path[:2] not in (CONFIG, STOP)}
        plan = replace(self.plan, settings=base, notices=())
        for key, value in config.items():
            # One key at a time, so that one that the script added under an old name wins over ours.
            if not key.startswith("__"):
                plan = merge.with_layer(
                    plan, Layer(SCRIPT, (((*CONFIG, key), value),)), custom_module=True
                )
        budget = self.plan.limits.get("timesteps_total", math.inf)
        if (
            plan.option("exploration_fraction")
            and not plan.option("schedule_max_timesteps")
            and budget < math.inf
        ):
            path = (*CONFIG, "schedule_max_timesteps")
            plan = plan.adjusted(Adjustment(path, budget, "the stop rule"))
        return plan

    def claim_index(self, plan: Plan, trial_id: str) -> int:
        """Tune starts each trial by itself, so each claims an earlier trial with a file."""
        matches = self.earlier.matches(plan.flat_json(), searched_names(self.plan))
        for index in itertools.chain(
            (trial.index for trial in matches), self.earlier.free_indices()
        ):
            claim = self.scratch_dir / f"claim-{index}"
            with contextlib.suppress(FileExistsError):
                claim.symlink_to(trial_id)
            if os.readlink(claim) == trial_id:
                break
        return index

    def specs(self) -> list[TrialSpec]:
        """Of the trials that have run."""
        paths = sorted(self.scratch_dir.glob("spec-*.pkl"))
        return [pickle.loads(path.read_bytes()) for path in paths]


class ScriptTrial(Trial):
    launch: ClassVar[ScriptRunsTune]
    _restore: Checkpoint | None = None

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        plan = cls.launch.plan_for(config)
        room = cls.launch.room
        placement = resources.fit(plan, Placement.asked_by(plan), room)
        if room.is_shared:
            placement = SharedCluster(room.cpus).beside_driver(plan, placement)
        return resources.resource_request(plan, placement)

    def make_spec(self) -> TrialSpec:
        launch = self.launch
        plan = self.launch.plan_for(self.config)
        index = launch.claim_index(plan, self.trial_id)
        for folder in (launch.intermediate_dir, launch.checkpoint_dir):
            folder.mkdir(parents=True, exist_ok=True)
        preflight = Preflight(launch.room, launch.checkpoint_dir, launch.intermediate_dir)
        latest = launch.earlier.latest(index)
        spec = Fingerprints(launch.job).checked(
            plan, latest, lambda: preflight.check(index, plan, self._restore, latest)
        )
        # A change of the budget is no change of the problem, so the checkpoint must know it.
        limits = setting_changes.at_or_below(launch.plan.flat_json(), [dotted(STOP)])
        spec = replace(spec, settings={**limits, **spec.settings})
        if latest and stop.reached(launch.plan.limits, spec.results_of(latest)):
            resume.check_finished_as_asked(spec, latest)
        launch.earlier.check_not_shared(index, spec.settings)
        publisher.check_room(spec, launch.earlier.model_dir)
        # The script may have added search spaces that we have not seen, so its trials' choices are
        # not known.
        spec = resume.joined(spec, launch.earlier.identity(index, None, None), launch.earlier)
        for notice in spec.algorithm_spec.effective_plan.notices:
            print(notice)
        (launch.scratch_dir / f"spec-{index:05d}.pkl").write_bytes(cloudpickle.dumps(spec))
        self._log = MetricsLog(launch.intermediate_dir)
        return spec

    def step(self) -> dict[str, Any]:
        result = super().step()
        if row := result.pop(ROW_KEY):
            self._log.append(row)
            print(log_line(row, with_trial=row["trial"] > 0))
        for trouble in result.pop(TROUBLES_KEY):
            print(trouble_line(row["trial"], trouble, with_trial=row["trial"] > 0))
            EventLog(self.launch.intermediate_dir).note(
                "trouble", trial=row["trial"], **vars(trouble)
            )
        return result

    def load_checkpoint(self, checkpoint: Any) -> None:
        self._restore = read_checkpoint(Path(checkpoint))
        if self._restore is None:
            raise UserError(
                f"{checkpoint} is not a checkpoint of ours. Pass the config through "
                "`set_up_checkpoint`."
            )
