"""One trial's checkpoints and metrics history on disk. docs/model-format.md describes the format."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from sagemaker_rl import files
from sagemaker_rl.config.plan import Score
from sagemaker_rl.errors import UserError

FORMAT_VERSION = 1
RECORD = "checkpoint.json"
REPLAY_BUFFER = "replay_buffer.pkl"
OBSERVATIONS = "observations.pkl"
HISTORY = "metrics.jsonl"
STOPPED = "stopped"
_BUFFERS_KEPT = 2
_NAME = re.compile(r"checkpoint_(\d+)")


@dataclass(frozen=True)
class Record:
    """checkpoint.json. It is written last, so a checkpoint without one is torn."""

    metrics: Mapping[str, Any]
    settings: Mapping[str, Any]
    network: Mapping[str, Any]
    """All that the weights depend on."""
    recent_episodes: list[list[float]] = field(default_factory=list)
    """The return and length of each episode that the scores are taken over."""
    files: Mapping[str, str] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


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

    def damage(self) -> str | None:
        return files.first_damage(self.folder, self.record.files)

    def without_replay_buffer(self) -> Record:
        return replace(self.record, files={name: h for name, h in self.record.files.items() if name != REPLAY_BUFFER})

    def copy_to(self, folder: Path) -> None:
        """Copies only the recorded files, and leaves the replay buffer out."""
        record = self.without_replay_buffer()
        for name in record.files:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.folder / name, folder / name)
        files.write_json(folder / RECORD, asdict(record))


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if its record is missing or torn. The files are not checked."""
    try:
        document = json.loads((folder / RECORD).read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{folder / RECORD} has format version {document['format_version']}, and this sagemaker_rl reads "
                f"up to {FORMAT_VERSION}. Upgrade sagemaker_rl."
            )
        return Checkpoint(folder, Record(**{key: document[key] for key in Record.__dataclass_fields__}))
    except (OSError, ValueError, KeyError, TypeError):
        return None


class CheckpointStore:
    def __init__(self, checkpoint_dir: Path, trial: int) -> None:
        self.folder = checkpoint_dir / f"trial_{trial:03d}"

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
        """The best one that is whole, or with no score the newest."""
        ranked = sorted(self._recorded(), key=lambda c: (score.of(c.record.metrics) if score else 0, c.iteration))
        return next((checkpoint for checkpoint in reversed(ranked) if checkpoint.damage() is None), None)

    def save(self, record: Record, write: Callable[[Path], None]) -> Checkpoint:
        # Written in place, because nothing says that SageMaker's sync follows a renamed folder.
        folder = self.folder / f"checkpoint_{record.metrics['training_iteration']:06d}"
        shutil.rmtree(folder, ignore_errors=True)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write(folder)
            record = replace(record, files=files.hash_tree(folder))
            for name in record.files:
                with (folder / name).open("rb") as file:
                    os.fsync(file.fileno())
            files.write_json(folder / RECORD, asdict(record))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return Checkpoint(folder, record)

    def prune(self, keep: int | None, score: Score | None) -> None:
        """Keeps the newest and the best whatever `keep` says. Only the two newest keep their replay buffer."""
        newest_first = self._recorded()[::-1]
        best = [max(newest_first, key=lambda c: score.of(c.record.metrics))] if score else []
        by_worth = list(dict.fromkeys(c.folder for c in (*newest_first[:1], *best, *newest_first)))
        kept = by_worth if keep is None else {*by_worth[:keep], *(checkpoint.folder for checkpoint in best)}
        for folder in self._folders().values():
            if folder not in kept and not _is_uploading(folder):
                _remove(folder)
        for checkpoint in newest_first[_BUFFERS_KEPT:]:
            if checkpoint.folder in kept and checkpoint.has_replay_buffer and not _is_uploading(checkpoint.folder):
                files.write_json(checkpoint.folder / RECORD, asdict(checkpoint.without_replay_buffer()))
                (checkpoint.folder / REPLAY_BUFFER).unlink(missing_ok=True)

    def rewind(self, iteration: int | None) -> None:
        """Forgets what came after the checkpoint that training goes on from, or all if there is none."""
        for number, folder in self._folders().items():
            if iteration is None or number > iteration:
                _remove(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        rows = [row for row in self.history() if row["training_iteration"] <= (iteration or 0)]
        files.write_atomically(self.folder / HISTORY, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def append_history(self, row: Mapping[str, Any]) -> None:
        with (self.folder / HISTORY).open("a") as file:
            file.write(json.dumps(row) + "\n")

    def history(self) -> list[dict[str, Any]]:
        """Kept beside the checkpoints, since only they come back after a spot interruption."""
        rows = []
        with contextlib.suppress(FileNotFoundError), (self.folder / HISTORY).open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    rows.append(json.loads(line))
        return rows

    @property
    def was_stopped(self) -> bool:
        """Whether the script's own stop function ended this trial."""
        return (self.folder / STOPPED).exists()

    def mark_stopped(self) -> None:
        (self.folder / STOPPED).write_text("The stop function ended this trial. Delete this file to train on.\n")

    def _folders(self) -> dict[int, Path]:
        matches = [(_NAME.fullmatch(path.name), path) for path in self.folder.glob("checkpoint_*")]
        return dict(sorted((int(match[1]), path) for match, path in matches if match))

    def _recorded(self) -> list[Checkpoint]:
        return [checkpoint for folder in self._folders().values() if (checkpoint := read_checkpoint(folder))]


def _is_uploading(folder: Path) -> bool:
    names = {os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names}
    pending = (name.removesuffix(files.UPLOADING_SUFFIX) for name in names if name.endswith(files.UPLOADING_SUFFIX))
    return any(name + files.UPLOADED_SUFFIX not in names for name in pending)


def _remove(folder: Path) -> None:
    (folder / RECORD).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)
