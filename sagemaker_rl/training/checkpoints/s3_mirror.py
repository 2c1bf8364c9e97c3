"""Keeps a copy of the checkpoint folder on S3, from which a job with an empty disk can resume."""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from pathlib import Path

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.job.s3 import S3Folder
from sagemaker_rl.training.checkpoints.s3_history import PART_SUFFIX, S3History
from sagemaker_rl.training.checkpoints.store import (
    HISTORY,
    RECORD,
    STOPPED,
    UNREADABLE,
    CheckpointStore,
    trial_indices,
)
from sagemaker_rl.training.prepare.sweep import SEED_FILE

# Whatever else lies under the prefix is neither fetched nor deleted.
_OURS = re.compile(rf"trial_(\d{{3,}})/(?:checkpoint_(\d+)/.*[^/]|{STOPPED})")
_OF_A_HISTORY = re.compile(rf"trial_\d{{3,}}/{re.escape(HISTORY)}({PART_SUFFIX})?")


class S3Mirror:
    """On S3 as on disk, a checkpoint's record is the last file to come and the first to go."""

    def __init__(self, folder: Path, remote: S3Folder) -> None:
        self._folder = folder
        self._remote = remote
        self._there: dict[str, str | None] = {}
        """Each file on S3 but for the histories, with its SHA-256 if we know it."""
        self._history_names: list[str] = []
        self._histories: dict[str, S3History] = {}

    def restore(self) -> int:
        """Fetches each trial that is further along on S3 than on disk.

        Returns the number of checkpoints fetched.
        """
        names = self._remote.names()
        ours = [name for name in names if _OURS.fullmatch(name) and files.stays_inside(name)]
        self._there = dict.fromkeys(ours)
        self._history_names = list(filter(_OF_A_HISTORY.fullmatch, names))
        has_local_checkpoint = any(self._folder.glob(f"trial_*/*/{RECORD}"))
        if SEED_FILE in names and not has_local_checkpoint:
            self._fetch(SEED_FILE)
        trials: dict[int, dict[int, str]] = {}
        for name in sorted(self._there):
            match = _OURS.fullmatch(name)
            if match and match[2] and name.split("/", 2)[2] == RECORD:
                trials.setdefault(int(match[1]), {})[int(match[2])] = name.removesuffix(RECORD)
        fetched = 0
        for index, checkpoints in trials.items():
            fetched += self._restore_trial(CheckpointStore(self._folder, index), checkpoints)
        return fetched

    def push(self) -> None:
        """Brings S3 up to date. Trainers may save and prune meanwhile."""
        self._send_if_changed(SEED_FILE)
        self._push_unreadable()
        for index in trial_indices(self._folder):
            self._push_trial(CheckpointStore(self._folder, index).folder)

    def _push_unreadable(self) -> None:
        """Their first place on S3 is about to be cleared, and this disk may not outlast the job."""
        for name in files.stamps(self._folder / UNREADABLE):
            if (path := f"{UNREADABLE}/{name}") not in self._there:
                with (self._folder / path).open("rb") as file:
                    self._remote.upload(path, file)
                self._there[path] = None

    def _restore_trial(self, store: CheckpointStore, checkpoints: dict[int, str]) -> int:
        trial = store.folder.name
        local = store.latest()
        if local:
            self._check_same_run(store)
        lacks_buffer = (
            local
            and local.iteration in checkpoints
            and local.has_replay_buffer
            and local.replay_damage()
        )
        if local and local.iteration >= max(checkpoints) and not lacks_buffer:
            for checkpoint in checkpoints.values():
                self._note_hashes(checkpoint)
            return 0
        # In this order, a restore that is cut short leaves no checkpoint without its history, and
        # is done again.
        if (history := self._history(trial).fetch()) is not None:
            store.folder.mkdir(parents=True, exist_ok=True)
            files.write_atomically(store.folder / HISTORY, history)
        order = []
        for _, checkpoint in sorted(checkpoints.items()):
            inside = [name for name in self._there if name.startswith(checkpoint)]
            order += sorted(inside, key=(checkpoint + RECORD).__eq__)
        for name in (*order, f"{trial}/{STOPPED}"):
            if name in self._there:
                self._fetch(name)
        return len(checkpoints)

    def _check_same_run(self, store: CheckpointStore) -> None:
        if not (store.folder / HISTORY).exists():
            return
        # The first row holds the time at which the run began.
        theirs = self._history(store.folder.name).first_line()
        ours = (store.folder / HISTORY).read_bytes().partition(b"\n")[0]
        if theirs and ours and theirs != ours:
            raise UserError(
                f"{self._folder} and {self._remote.uri} hold the checkpoints of two different "
                "runs. Use a new output folder to resume the one on S3, or a new "
                "`rl.launcher.checkpoint_uri`."
            )

    def _history(self, trial: str) -> S3History:
        if trial not in self._histories:
            name = f"{trial}/{HISTORY}"
            self._histories[trial] = S3History(self._remote, name, self._history_names)
        return self._histories[trial]

    def _note_hashes(self, checkpoint: str) -> None:
        record = self._remote.read(checkpoint + RECORD)
        listed = {checkpoint + name: digest for name, digest in _listed_files(record).items()}
        self._there |= {name: digest for name, digest in listed.items() if name in self._there}
        if listed.keys() <= self._there.keys():
            self._there[checkpoint + RECORD] = _digest(record)

    def _fetch(self, name: str) -> None:
        self._remote.download(name, self._folder / name)
        self._there[name] = files.sha256(self._folder / name)

    def _push_trial(self, trial: Path) -> None:
        # Looked at first, since S3 must not call a trial stopped before it has the last checkpoint.
        kept = {f"{trial.name}/{STOPPED}"} if (trial / STOPPED).exists() else set()
        records = list(trial.glob(f"checkpoint_*/{RECORD}"))
        records.sort(key=lambda path: (len(str(path)), path), reverse=True)  # The newest first.
        for record in records:
            try:
                kept |= self._push_checkpoint(f"{trial.name}/{record.parent.name}/")
            except FileNotFoundError:
                if record is records[0]:
                    return  # It was pruned for a newer one. Until that is up, S3 keeps what it has.
        if not records:
            return
        if f"{trial.name}/{STOPPED}" in kept:
            self._send_if_changed(f"{trial.name}/{STOPPED}")
        gone = [
            name for name in self._there if name.startswith(f"{trial.name}/") and name not in kept
        ]
        for name in sorted(gone, key=lambda name: not name.endswith(f"/{RECORD}")):
            self._remote.delete(name)
            del self._there[name]

    def _push_checkpoint(self, checkpoint: str) -> set[str]:
        """Returns the names of its files."""
        record = (self._folder / checkpoint / RECORD).read_bytes()
        listed = {checkpoint + name: digest for name, digest in _listed_files(record).items()}
        if self._there.get(checkpoint + RECORD) != _digest(record):
            with contextlib.ExitStack() as stack:
                # All are opened at once, so that pruning cannot take a file from under a slow
                # upload.
                new = [name for name in listed if self._there.get(name) != listed[name]]
                opened = {
                    name: stack.enter_context((self._folder / name).open("rb")) for name in new
                }
                for name, file in opened.items():
                    self._remote.upload(name, file)
                    self._there[name] = listed[name]
            trial = checkpoint.partition("/")[0]
            with contextlib.suppress(FileNotFoundError):
                self._history(trial).send((self._folder / trial / HISTORY).read_bytes())
            self._send(checkpoint + RECORD, record)
        return {*listed, checkpoint + RECORD}

    def _send_if_changed(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            content = (self._folder / name).read_bytes()
            if self._there.get(name) != _digest(content):
                self._send(name, content)

    def _send(self, name: str, content: bytes) -> None:
        self._remote.write(name, content)
        self._there[name] = _digest(content)


def _listed_files(record: bytes) -> dict[str, str]:
    """Empty for a torn record, whose checkpoint nobody will load."""
    try:
        listed = json.loads(record)["files"]
        return {name: digest for name, digest in listed.items() if files.stays_inside(name)}
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
