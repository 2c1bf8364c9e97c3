"""One trial's checkpoints and metrics history on disk. See docs/model-format.md."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import pickle
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from sagemaker_rl.config.plan import Score
from sagemaker_rl.config.stop import EVALUATION_SCORE
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.training.checkpoints import ranking

FORMAT_VERSION = 2
RECORD = "checkpoint.json"
REPLAY_BUFFER = "replay_buffer.pkl"
OBSERVATIONS = "observations.pkl"
CALLBACKS = "callbacks.json"
HISTORY = "metrics.jsonl"
STOPPED = "stopped"
UNREADABLE = "unreadable"
_UNFINISHED = "unfinished" + files.TEMPORARY_SUFFIX
"""Marks a folder that we are writing or deleting. Without it or a record, none is deleted."""
_BUFFERS_KEPT = 2
_NAME = re.compile(r"checkpoint_(\d+)")
_TRIAL_NAME = re.compile(r"trial_(\d{3,})")


@dataclass(frozen=True)
class TrialIdentity:
    """How a later job knows the trial. The first release stored none of it."""

    run_id: str = ""
    choices: Mapping[str, Any] | None = None
    """The settings that a sweep chose for it. None if they are not known."""
    sweep_seed: int | None = None
    checkpoint_dir_hash: str = ""
    model_dir_hash: str = ""
    evolved: Mapping[str, Any] | None = None
    """The settings that `pbt` has since put in the place of `choices`."""
    evolved_at: float = 0.0
    """How far the population had trained when it did."""
    restored_from: str | None = None
    """The `Checkpoint.origin` that it began from, or empty. None if that is not known."""
    changed_at: Mapping[str, int] = field(default_factory=dict)
    """The counters when the problem last changed."""

    @property
    def changed_at_iteration(self) -> int:
        return self.changed_at.get("training_iteration", 0)


@dataclass(frozen=True)
class Record:
    """checkpoint.json. It is written last, so a checkpoint without one is torn."""

    metrics: Mapping[str, Any]
    settings: Mapping[str, Any]
    network: Mapping[str, Any]
    """All that the meaning of the weights depends on."""
    recent_episodes: list[list[float]] = field(default_factory=list)
    """The return and length of each episode that the scores are taken over."""
    description: Mapping[str, Any] | None = None
    """What a model says of itself. The first release stored none."""
    identity: TrialIdentity = field(default_factory=TrialIdentity)
    lineage: Mapping[str, str] | None = None
    """If callbacks changed the policies: for each, the declared one whose network it has."""
    evaluation_returns: list[float] = field(default_factory=list)
    """Of the episodes behind `evaluation_return_mean`."""
    files: Mapping[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


class Present(Protocol):
    """A trial, or its newest record."""

    @property
    def settings(self) -> Mapping[str, Any]: ...

    @property
    def identity(self) -> TrialIdentity: ...


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    record: Record

    @property
    def iteration(self) -> int:
        return int(self.record.metrics["training_iteration"])

    @property
    def has_replay_buffer(self) -> bool:
        return REPLAY_BUFFER in self.record.files

    @property
    def origin(self) -> str:
        """The same for a checkpoint and for the model that was published from it."""
        metrics = self.record.metrics
        return f"{self.record.identity.run_id}-{self.iteration}-{metrics['timesteps_total']}"

    def rank(self, score: Score, present: Present) -> ranking.Rank:
        record = self.record
        changed_at = present.identity.changed_at_iteration
        return ranking.rank(score, record.metrics, record.settings, present.settings, changed_at)

    def recording(self, otherwise: Mapping[str, list[Any]]) -> Mapping[str, list[Any]]:
        """Its observations by policy. A model holds none, so then they are those of `otherwise`."""
        lineage = self.record.lineage or {}
        return {
            policy: seen or otherwise[lineage.get(policy, policy)]
            for policy, seen in self._observations().items()
        }

    def _observations(self) -> dict[str, list[Any]]:
        return dict(pickle.loads((self.folder / OBSERVATIONS).read_bytes()))

    def damage(self) -> str | None:
        """The replay buffer does not count, since the weights are good without it."""
        return files.first_damage(self.folder, self.without_replay_buffer().files)

    def replay_damage(self) -> str | None:
        return files.first_damage(self.folder, {REPLAY_BUFFER: self.record.files[REPLAY_BUFFER]})

    def without_replay_buffer(self) -> Record:
        return self._without(REPLAY_BUFFER)

    def copy_files_to(self, folder: Path) -> None:
        files.copy(self.folder, folder, self.without_replay_buffer().files)

    def copy_to(self, folder: Path) -> None:
        """For a model, which is handed around, so it gets no real observation."""
        # A callback may keep observations too, but a league cannot go on without its data.
        record = self._without(REPLAY_BUFFER, *([] if self.record.lineage else [CALLBACKS]))
        files.copy(self.folder, folder, record.files.keys() - {OBSERVATIONS})
        hashes = dict(record.files)
        if OBSERVATIONS in hashes:
            emptied = pickle.dumps({policy: [] for policy in self._observations()})
            (folder / OBSERVATIONS).write_bytes(emptied)
            hashes[OBSERVATIONS] = files.sha256(folder / OBSERVATIONS)
        _write_record(folder, replace(record, files=hashes))

    def _without(self, *names: str) -> Record:
        kept = {name: digest for name, digest in self.record.files.items() if name not in names}
        return replace(self.record, files=kept)


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if its record is missing or torn. The files are not checked."""
    try:
        document = json.loads((folder / RECORD).read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder / RECORD} has format version {document['format_version']}, and this "
                f"sagemaker_rl reads up to {FORMAT_VERSION}. Upgrade sagemaker_rl."
            )
        identity = document.get("identity", {})
        known = {
            key: identity[key] for key in TrialIdentity.__dataclass_fields__ if key in identity
        }
        iteration = int(document["metrics"]["training_iteration"])
        settings = {**document["settings"]}
        if "identity" not in document:  # The first release knew fewer kinds of secret.
            settings = redaction.scrub_settings(settings)
        record = Record(
            metrics={**document["metrics"], "training_iteration": iteration},
            settings=settings,
            network=dict(document["network"]),
            recent_episodes=document["recent_episodes"],
            description=document.get("description"),
            identity=TrialIdentity(**known),
            lineage=document.get("lineage"),
            evaluation_returns=document.get("evaluation_returns", []),
            files=dict(document["files"]),
        )
        return Checkpoint(folder, record)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def trial_indices(checkpoint_dir: Path) -> list[int]:
    matches = (_TRIAL_NAME.fullmatch(path.name) for path in checkpoint_dir.glob("trial_*"))
    return sorted(int(match[1]) for match in matches if match)


def read_rows(file: Path) -> list[dict[str, Any]]:
    """The whole rows of a file of metrics."""
    rows = []
    with contextlib.suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                row = json.loads(line)
                if row["training_iteration"] >= 0 and row["timestamp"] >= 0:
                    rows.append(row)
    return rows


class CheckpointStore:
    def __init__(self, checkpoint_dir: Path, trial: int) -> None:
        self.folder = checkpoint_dir / f"trial_{trial:03d}"
        self._unreadable = checkpoint_dir / UNREADABLE / self.folder.name

    def latest(self, on_skip: Callable[[str], None] = lambda _: None) -> Checkpoint | None:
        """The newest one that is whole."""
        for folder in reversed(self._folders().values()):
            checkpoint = read_checkpoint(folder)
            damage = checkpoint.damage() if checkpoint else f"'{RECORD}' is missing or torn"
            if damage is None:
                return checkpoint
            on_skip(f"Skipped the incomplete checkpoint {folder}: {damage}.")
        return None

    def best(self, score: Score | None) -> Checkpoint | None:
        """The one to publish, of those that are whole. With no score it is the newest."""
        whole = (own for own in _best_first(self.recorded(), score) if own.damage() is None)
        return next(whole, None)

    def top(self, score: Score) -> Checkpoint | None:
        """The one with the top score, which may have been lucky."""
        return next(iter(_by_score(self.recorded(), score)), None)

    def holds(self, iteration: int) -> bool:
        folder = self._folders().get(iteration)
        checkpoint = read_checkpoint(folder) if folder else None
        return checkpoint is not None and checkpoint.damage() is None

    def with_replay_buffer(self, on_skip: Callable[[str], None]) -> Checkpoint | None:
        """The newest one whose replay buffer is whole."""
        for checkpoint in reversed(self.recorded()):
            if not checkpoint.has_replay_buffer:
                continue
            if (damage := checkpoint.replay_damage()) is None:
                return checkpoint
            on_skip(f"Skipped the replay buffer of {checkpoint.folder}: {damage}.")
            _write_record(checkpoint.folder, checkpoint.without_replay_buffer())
        return None

    def save(self, record: Record, write: Callable[[Path], None]) -> Checkpoint:
        # Written in place, because nothing says that SageMaker's sync follows a renamed folder.
        folder = self.folder / f"checkpoint_{record.metrics['training_iteration']:06d}"
        if folder.exists():
            self._clear_away(folder)
        try:
            folder.mkdir(parents=True)
            (folder / _UNFINISHED).touch()
            write(folder)
            record = replace(record, files=files.hash_tree(folder))
            files.flush_to_disk(folder / name for name in record.files)
            _write_record(folder, record)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / _UNFINISHED).unlink()
        return self._noted(Checkpoint(folder, record))

    def add_replay_buffer(
        self, checkpoint: Checkpoint, write: Callable[[Path], object]
    ) -> Checkpoint:
        file = checkpoint.folder / REPLAY_BUFFER
        try:
            write(file)
            files.flush_to_disk([file])
            hashes = {**checkpoint.record.files, REPLAY_BUFFER: files.sha256(file)}
            record = replace(checkpoint.record, files=hashes)
            _write_record(checkpoint.folder, record)
        except BaseException:
            file.unlink(missing_ok=True)
            raise
        return self._noted(Checkpoint(checkpoint.folder, record))

    def discard(self, checkpoint: Checkpoint) -> None:
        _remove(checkpoint)

    def prune(self, keep: int | None, score: Score | None) -> None:
        """Deletes checkpoints beyond `keep`, and all but the newest two replay buffers.

        The newest, the best and the one with the newest replay buffer stay, whatever `keep` says.
        """
        with_buffer = [self._with_buffer[number] for number in sorted(self._with_buffer)]
        if keep is not None:
            recorded = self.recorded()
            needed = [*recorded[-1:], *with_buffer[-1:], *_best_first(recorded, score)[:1]]
            needed += _by_score(recorded, score)[:1] if score else []
            kept = {checkpoint.folder for checkpoint in needed}
            for checkpoint in reversed(recorded):
                if len(kept) < keep:
                    kept.add(checkpoint.folder)
                if checkpoint.folder not in kept and not _is_uploading(checkpoint.folder):
                    _remove(checkpoint)
        for checkpoint in with_buffer[:-_BUFFERS_KEPT]:
            if not _is_uploading(checkpoint.folder):
                del self._with_buffer[checkpoint.iteration]
                if (checkpoint.folder / RECORD).exists():
                    _write_record(checkpoint.folder, checkpoint.without_replay_buffer())
                    (checkpoint.folder / REPLAY_BUFFER).unlink(missing_ok=True)

    @functools.cached_property
    def _with_buffer(self) -> dict[int, Checkpoint]:
        """Read once, or keeping all checkpoints would read them all at each save."""
        return {own.iteration: own for own in self.recorded() if own.has_replay_buffer}

    def _noted(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.has_replay_buffer:
            self._with_buffer[checkpoint.iteration] = checkpoint
        return checkpoint

    def recover(self) -> Checkpoint | None:
        """Clears away what is damaged, and returns the checkpoint to go on from.

        The history after it is dropped.
        """
        if not self.was_stopped:
            (self.folder / STOPPED).unlink(missing_ok=True)
        for folder in self._folders().values():
            checkpoint = read_checkpoint(folder)
            if checkpoint and checkpoint.damage() is None:
                (folder / _UNFINISHED).unlink(missing_ok=True)
            # A folder with neither of these may be the user's.
            elif (folder / RECORD).exists() or (folder / _UNFINISHED).exists():
                self._clear_away(folder)
        latest = next(reversed(self.recorded()), None)
        last = latest.iteration if latest else 0
        self.write_history(row for row in self.history() if row["training_iteration"] <= last)
        return latest

    def write_history(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        text = "".join(json.dumps(row) + "\n" for row in rows)
        files.write_atomically(self.folder / HISTORY, text.encode())

    def append_history(self, row: Mapping[str, Any]) -> None:
        with (self.folder / HISTORY).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def history(self) -> list[dict[str, Any]]:
        """Kept beside the checkpoints, since only they come back after a spot interruption."""
        return read_rows(self.folder / HISTORY)

    @property
    def was_stopped(self) -> bool:
        """Whether a stop function or a scheduler ended this trial, at a whole checkpoint."""
        return (self.folder / STOPPED).exists() and self.holds(max(self._folders(), default=0))

    def mark_stopped(self) -> None:
        (self.folder / STOPPED).write_text(
            "A stop function or a scheduler ended this trial. Delete this file to train on.\n"
        )

    def _clear_away(self, folder: Path) -> None:
        """Deletes a checkpoint that we never finished, and moves any other out of the way."""
        if (folder / _UNFINISHED).exists() and not (folder / RECORD).exists():
            shutil.rmtree(folder)
            return
        self._unreadable.mkdir(parents=True, exist_ok=True)
        places = (self._unreadable / f"{folder.name}-{number}" for number in itertools.count(1))
        place = folder.rename(next(place for place in places if not place.exists()))
        print(f"The checkpoint {folder} cannot be read, and is kept as {place}.", flush=True)

    def _folders(self) -> dict[int, Path]:
        """Each checkpoint's folder by its iteration, oldest first."""
        found = []
        for path in self.folder.glob("checkpoint_*"):
            if match := _NAME.fullmatch(path.name):
                found.append((int(match[1]), path))
        return dict(sorted(found))

    def recorded(self) -> list[Checkpoint]:
        """The checkpoints whose record can be read, oldest first."""
        checkpoints = map(read_checkpoint, self._folders().values())
        return [checkpoint for checkpoint in checkpoints if checkpoint]


def _best_first(oldest_first: list[Checkpoint], score: Score | None) -> list[Checkpoint]:
    """Evaluation is noisy, so the newest that it cannot tell from the top score comes first."""
    if score is None or not oldest_first:
        return oldest_first[::-1]
    ranked = _by_score(oldest_first, score)
    top = ranked[0]
    if score.key != EVALUATION_SCORE or not top.record.evaluation_returns:
        return ranked
    present = oldest_first[-1].record
    for checkpoint in reversed(oldest_first[oldest_first.index(top) + 1 :]):
        returns = checkpoint.record.evaluation_returns
        if checkpoint.rank(score, present).is_of_present_env and not ranking.is_clearly_worse(
            score, returns, top.record.evaluation_returns
        ):
            return [checkpoint, *ranked]
    return ranked


def _by_score(oldest_first: list[Checkpoint], score: Score) -> list[Checkpoint]:
    def rank(checkpoint: Checkpoint) -> ranking.Rank:
        return checkpoint.rank(score, oldest_first[-1].record)

    return sorted(oldest_first, key=rank, reverse=True)


def _write_record(folder: Path, record: Record) -> None:
    files.write_json(folder / RECORD, asdict(record))


def _is_uploading(folder: Path) -> bool:
    """Whether SageMaker's sync agent has begun on a file here and not finished it."""
    for _, _, names in os.walk(folder):
        for name in names:
            if name.endswith(files.UPLOADING_SUFFIX):
                file = name.removesuffix(files.UPLOADING_SUFFIX)
                if file + files.UPLOADED_SUFFIX not in names:
                    return True
    return False


def _remove(checkpoint: Checkpoint) -> None:
    """Files that the user put into its folder stay."""
    folder = checkpoint.folder
    (folder / _UNFINISHED).touch()
    (folder / RECORD).unlink()
    names = set(filter(files.stays_inside, (*checkpoint.record.files, REPLAY_BUFFER, RECORD)))
    with_markers = [name + suffix for name in names for suffix in ("", *files.TRANSIENT_SUFFIXES)]
    files.remove(folder.parent, [f"{folder.name}/{name}" for name in (*with_markers, _UNFINISHED)])
