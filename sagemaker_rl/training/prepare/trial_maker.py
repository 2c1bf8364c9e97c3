"""Makes a checked trial of a plan, and announces it. A search does so while the job runs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sagemaker_rl.config.display import shown
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import Path, dotted
from sagemaker_rl.training.checkpoints import resume, setting_changes
from sagemaker_rl.training.checkpoints.earlier_trials import searched_names
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.sweep import seed_of_draws
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials.start_and_end_messages import introduction
from sagemaker_rl.training.workspace import Workspace


class TrialMaker:
    def __init__(
        self, workspace: Workspace, sweep: Plan, room: Room, restore: Checkpoint | None
    ) -> None:
        job = workspace.job
        self.earlier = workspace.earlier_trials()
        self.searched = searched_names(sweep)
        self.seed = seed_of_draws(sweep, job.checkpoint_dir, self.earlier.sweep_seed)
        self.preflight = Preflight(room, job.checkpoint_dir, job.intermediate_dir)
        self._workspace = workspace
        self._sweep = sweep
        self._restore = restore
        self._run_ids: dict[int, str] = {}

    def choices(self, plan: Plan) -> dict[str, Any]:
        return setting_changes.at_or_below(plan.flat_json(), self.searched)

    def spec(self, index: int, plan: Plan) -> TrialSpec:
        earlier = self.earlier
        latest = earlier.latest(index)
        spec = self._workspace.fingerprints.checked(
            plan, latest, lambda: self.preflight.check(index, plan, self._restore, latest)
        )
        if not self._workspace.job.is_only_checking:  # A check has a model folder of its own.
            earlier.check_not_shared(index, spec.settings)
        identity = earlier.identity(index, self.choices(plan), self.seed if self.searched else None)
        run_id = self._run_ids.setdefault(index, identity.run_id)
        return resume.joined(spec, replace(identity, run_id=run_id), earlier)

    def announce(self, spec: TrialSpec, is_sweep: bool) -> None:
        self._note(spec, introduction(spec, self._sweep, self.earlier), is_sweep)

    def announce_change(self, spec: TrialSpec, notice: str, values: Mapping[Path, Any]) -> None:
        lines = [
            f"{dotted(path)} = {json.dumps(shown(path, spec.plan.get(*path, default=value)))}"
            for path, value in values.items()
        ]
        self._note(spec, [notice, *lines], True, notice)

    def _note(self, spec: TrialSpec, lines: Iterable[str], is_sweep: bool, *notices: str) -> None:
        plan = spec.algorithm_spec.effective_plan
        self._workspace.event_log.note(
            "plan",
            trial=spec.index,
            settings=plan.with_sources(),
            notices=list(dict.fromkeys([*plan.notices, *notices])),
        )
        for line in lines:
            print(f"Trial {spec.index}: {line}" if is_sweep else line, flush=True)
