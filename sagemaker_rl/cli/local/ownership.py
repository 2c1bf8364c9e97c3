"""Tells what local mode wrote in an output folder from what is the user's."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagemaker_rl.job import files
from sagemaker_rl.job.events import EVENTS, METRICS

HYPERPARAMETERS, RESOURCES, CHANNELS = (
    f"input/config/{name}.json" for name in ("hyperparameters", "resourceconfig", "inputdataconfig")
)
FAILURE = "output/failure"
_EVENT_LOG = f"output/intermediate/{EVENTS}"
_RECORD = "input/.sagemaker-rl.json"
_RESOURCE_KEYS = ["current_host", "hosts", "network_interface_name"]


@dataclass(frozen=True)
class Ownership:
    base: Path
    entries: Mapping[str, str]
    """The fingerprint of each file and link that is still as we left it, by its path
    under `base`.
    """

    @classmethod
    def of(cls, base: Path) -> Ownership:
        try:
            recorded = [
                (str(name), mark)
                for name, mark in json.loads((base / _RECORD).read_bytes())["entries"]
            ]
        except (OSError, ValueError, KeyError, TypeError):
            recorded = [
                (name, _fingerprint(base / name)) for name in _recognised_without_record(base)
            ]
        inside = [
            (name, mark)
            for name, mark in recorded
            if name.startswith("input/") and files.stays_inside(name)
        ]
        return cls(
            base,
            {name: mark for name, mark in inside if mark and mark == _fingerprint(base / name)},
        )

    @property
    def links(self) -> list[Path]:
        return [self.base / name for name in self.entries if (self.base / name).is_symlink()]

    def first_obstacle(self) -> Path | None:
        """A file of the user's that a job would change or remove."""
        event_log = self.base / _EVENT_LOG
        is_used = bool(self.entries) or _begins_with(event_log, b'{"event": ')
        for log in () if is_used else (event_log, event_log.with_name(METRICS)):
            if log.is_file() and log.stat().st_size:
                return log
        names = [
            name for name in (HYPERPARAMETERS, RESOURCES, CHANNELS) if name not in self.entries
        ]
        # Every start removes the failure file, so one that is there came with or after our last
        # job.
        if not is_used or not (self.base / FAILURE).is_file():
            names.append(FAILURE)
        return next((self.base / name for name in names if os.path.lexists(self.base / name)), None)

    def claim(self, contents: Mapping[str, bytes], links: Mapping[Path, Path]) -> None:
        """Call this before writing them.

        The old entries stay, in case we are killed before they are replaced.
        """
        new = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        new |= {
            link.relative_to(self.base).as_posix(): f"link to {target}"
            for link, target in links.items()
        }
        files.write_json(
            self.base / _RECORD,
            {"format_version": 1, "entries": sorted({*self.entries.items(), *new.items()})},
        )


def encoded(document: Any) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


def _fingerprint(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        return f"link to {path.readlink()}" if path.is_symlink() else files.sha256(path)
    return None


def _begins_with(path: Path, start: bytes) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(start)) == start
    return False


def _recognised_without_record(base: Path) -> list[str]:
    """Version 0.1.0 kept no record. It wrote all three files, always in the same form."""
    names = [HYPERPARAMETERS, RESOURCES, CHANNELS]
    try:
        contents = [(base / name).read_bytes() for name in names]
        hyperparameters, resources, channels = documents = list(map(json.loads, contents))
        list(map(json.loads, hyperparameters.values()))
        is_ours = (
            contents == list(map(encoded, documents))
            and list(resources) == _RESOURCE_KEYS
            and (
                resources["network_interface_name"] == "lo"
                or "sagemaker_program" in hyperparameters
            )
            and not any((base / name).is_symlink() for name in names)
        )
        folders = [base / "input/data" / name for name in channels]
    except (OSError, ValueError, TypeError, AttributeError):
        return []
    for folder in folders:
        links = (
            [folder]
            if folder.is_symlink()
            else [link for link in folder.glob("*") if link.is_symlink()]
        )
        names += [
            link.relative_to(base).as_posix() for link in links if link.readlink().is_absolute()
        ]
    return names if is_ours else []
