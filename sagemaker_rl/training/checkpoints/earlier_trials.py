"""The trials that earlier starts left in a job's folders, and which one each trial resumes."""

from __future__ import annotations

import collections
import hashlib
import itertools
import json
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import dotted
from sagemaker_rl.errors import UserError
from sagemaker_rl.model.manifest import CHECKPOINT
from sagemaker_rl.training.checkpoints import setting_changes
from sagemaker_rl.training.checkpoints.setting_changes import Settings
from sagemaker_rl.training.checkpoints.store import (
    Checkpoint,
    CheckpointStore,
    TrialIdentity,
    read_checkpoint,
    read_rows,
    trial_indices,
)
from sagemaker_rl.training.publishing import model_swap


@dataclass(frozen=True)
class EarlierTrial:
    index: int
    latest: Checkpoint
    published: Checkpoint | None = None
    """The one in the model folder, if it is of this trial."""


class EarlierTrials:
    """Only `rescue_published` writes."""

    def __init__(self, checkpoint_dir: Path, model_dir: Path) -> None:
        self._checkpoint_dir = checkpoint_dir
        self.model_dir = model_dir
        self._folder_hashes = (_hash_of(checkpoint_dir), _hash_of(model_dir))
        self.skipped: dict[int, list[str]] = {}
        """What could not be read, for each trial that has a folder."""
        self.trials: dict[int, EarlierTrial] = {}
        for index in trial_indices(checkpoint_dir):
            self.skipped[index] = []
            if latest := CheckpointStore(checkpoint_dir, index).latest(self.skipped[index].append):
                self.trials[index] = EarlierTrial(index, latest)
        self._add_published()
        self._by_choices = self._index_by_choices()

    @property
    def sweep_seed(self) -> int | None:
        seeds = (trial.latest.record.identity.sweep_seed for trial in self.trials.values())
        return next((seed for seed in seeds if seed is not None), None)

    def matches(self, settings: Settings, searched: Collection[str]) -> list[EarlierTrial]:
        """The trials that agree on all that either sweep chose, the closest in the rest first."""
        found = []
        for names, groups in self._by_choices.items():
            chosen = _text(setting_changes.at_or_below(settings, names))
            for trial in groups.get(chosen, []):
                if _agrees_on(trial.latest, settings, searched):
                    found.append(trial)

        def preference(trial: EarlierTrial) -> tuple[int, bool, bool, int]:
            # A model that is of no trial in the checkpoint folder may be left from another run.
            is_only_a_model = trial.published is not None and trial.index not in self.skipped
            return _distance(trial, settings), is_only_a_model, trial.published is None, trial.index

        return sorted(found, key=preference)

    def assign(self, plans: Sequence[Plan], searched: Collection[str]) -> list[int]:
        """The index of each plan's trial: that of the earlier one it resumes, or a new one."""
        options = []
        for position, plan in enumerate(plans):
            settings = plan.flat_json()
            for preference, trial in enumerate(self.matches(settings, searched)):
                options.append((_distance(trial, settings), position, preference, trial.index))
        assigned: dict[int, int] = {}
        taken = set()
        for _, position, _, index in sorted(options):
            if position not in assigned and index not in taken:
                assigned[position] = index
                taken.add(index)
        free = self.free_indices()
        for position in range(len(plans)):
            if position not in assigned:
                assigned[position] = next(free)
        return [assigned[position] for position in range(len(plans))]

    def latest(self, index: int) -> Checkpoint | None:
        return self.trials[index].latest if index in self.trials else None

    def free_indices(self) -> Iterator[int]:
        return (index for index in itertools.count() if index not in self.trials)

    def identity(
        self, index: int, choices: Settings | None, sweep_seed: int | None
    ) -> TrialIdentity:
        if index in self.trials:
            run_id = self.trials[index].latest.record.identity.run_id
        else:
            run_id = secrets.token_hex(8)
        return TrialIdentity(run_id, choices, sweep_seed, *self._folder_hashes)

    def check_not_shared(self, index: int, settings: Settings) -> None:
        """The same settings with another output folder are the same job, started again."""
        if index not in self.trials:
            return
        record = self.trials[index].latest.record
        checkpoint_dir_hash, model_dir_hash = self._folder_hashes
        if (
            record.identity.checkpoint_dir_hash != checkpoint_dir_hash
            or record.identity.model_dir_hash == model_dir_hash
        ):
            return
        if keys := setting_changes.in_learning(record.settings, settings):
            theirs = setting_changes.quoted(record.settings, keys[0])
            ours = setting_changes.quoted(settings, keys[0])
            raise UserError(
                f"{self._checkpoint_dir} holds the checkpoints of another job, which has another "
                f"model folder, and where {keys[0]} is {theirs} and not {ours}. Give each job its "
                "own checkpoint folder. To train on from that job, give its model as the channel "
                "`checkpoint`."
            )

    def rescue_published(self, metrics_file: Path) -> None:
        """Puts the model's checkpoint and history back in its trial's folder, if they are lost."""
        for trial in self.trials.values():
            store = CheckpointStore(self._checkpoint_dir, trial.index)
            published = trial.published
            if published is None:
                continue
            if not store.holds(published.iteration):
                store.save(published.record, published.copy_files_to)
            if not store.history():
                number = published.record.metrics.get("trial", 0)
                rows = [row for row in read_rows(metrics_file) if row.get("trial") == number]
                store.write_history({**row, "trial": trial.index} for row in rows)

    def _add_published(self) -> None:
        published = read_checkpoint(self.model_dir / CHECKPOINT)
        damage = published.damage() if published else "it has no checkpoint"
        if published is None or damage:
            if not self.trials and model_swap.holds_a_policy(self.model_dir):
                raise UserError(
                    f"{self.model_dir} holds a model that training cannot go on from ({damage}), "
                    f"and {self._checkpoint_dir} has no checkpoint. Training from nothing would "
                    "replace that model. Move it away, or use a new output folder."
                )
            return
        number = published.record.metrics.get("trial", 0)
        same_run = [
            trial for trial in self.trials.values() if _is_same_run(trial, published, number)
        ]
        if not same_run:
            index = next(self.free_indices()) if number in self.trials else number
            self.trials[index] = EarlierTrial(index, published, published)
            return
        trial = same_run[0]
        latest = max(trial.latest, published, key=lambda checkpoint: checkpoint.iteration)
        self.trials[trial.index] = replace(trial, latest=latest, published=published)

    def _index_by_choices(self) -> Mapping[tuple[str, ...], Mapping[str, list[EarlierTrial]]]:
        """By the names of the settings that a sweep chose, and then by their values."""
        records = [trial.latest.record for trial in self.trials.values()]
        unknown = [
            setting_changes.learning_settings(record.settings)
            for record in records
            if record.identity.choices is None
        ]
        # Where the choices were not stored, they are what the trials differ in.
        inferred: set[str] = set()
        for settings in unknown[1:]:
            inferred.update(setting_changes.differing(unknown[0], settings))
        index: dict[tuple[str, ...], dict[str, list[EarlierTrial]]] = {}
        for trial, record in zip(self.trials.values(), records, strict=True):
            if record.identity.choices is None:
                names = tuple(sorted(inferred))
                values = setting_changes.at_or_below(record.settings, names)
            else:
                names = tuple(sorted(record.identity.choices))
                values = setting_changes.at_or_below(record.identity.choices, names)
            index.setdefault(names, collections.defaultdict(list))[_text(values)].append(trial)
        return index


def searched_names(sweep: Plan) -> list[str]:
    return [dotted(path) for path in sweep.searched_paths]


def _is_same_run(trial: EarlierTrial, published: Checkpoint, number: int) -> bool:
    run_id = published.record.identity.run_id
    return trial.latest.record.identity.run_id == run_id and bool(run_id or trial.index == number)


def _agrees_on(checkpoint: Checkpoint, settings: Settings, searched: Collection[str]) -> bool:
    choices = checkpoint.record.identity.choices
    # The record's settings were fitted to the machine, and its choices and these settings were not.
    theirs = {**setting_changes.learning_settings(checkpoint.record.settings), **(choices or {})}
    ours = setting_changes.learning_settings(settings) if choices is None else settings
    theirs = setting_changes.at_or_below(theirs, searched)
    return theirs == setting_changes.at_or_below(ours, searched)


def _distance(trial: EarlierTrial, settings: Settings) -> int:
    return len(setting_changes.in_learning(trial.latest.record.settings, settings))


def _text(settings: Settings) -> str:
    return json.dumps(settings, sort_keys=True)


def _hash_of(folder: Path) -> str:
    """The record is published with the model, which need not tell where it was trained."""
    return hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
