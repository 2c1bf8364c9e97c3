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

HYPERPARAMETERS = "input/config/hyperparameters.json"
RESOURCES = "input/config/resourceconfig.json"
CHANNELS = "input/config/inputdataconfig.json"
FAILURE = "output/failure"
_EVENT_LOG = f"output/intermediate/{EVENTS}"
_RECORD = "input/.sagemaker-rl.json"
_RESOURCE_KEYS = ["current_host", "hosts", "network_interface_name"]


@dataclass(frozen=True)
class Ownership:
    base: Path
    entries: Mapping[str, str]
    """The fingerprint of each file and link that is as we left it, by its path under `base`."""

    @classmethod
    def of(cls, base: Path) -> Ownership:
        try:
            record = json.loads((base / _RECORD).read_bytes())
            recorded = [(str(name), fingerprint) for name, fingerprint in record["entries"]]
        except (OSError, ValueError, KeyError, TypeError):
            names = _recognised_without_record(base)
            recorded = [(name, _fingerprint(base / name)) for name in names]
        entries = {}
        for name, fingerprint in recorded:
            is_inside = name.startswith("input/") and files.stays_inside(name)
            if is_inside and fingerprint and fingerprint == _fingerprint(base / name):
                entries[name] = fingerprint
        return cls(base, entries)

    @property
    def links(self) -> list[Path]:
        return [self.base / name for name in self.entries if (self.base / name).is_symlink()]

    def first_obstacle(self) -> Path | None:
        """A file of the user's that a job would change or remove."""
        event_log = self.base / _EVENT_LOG
        is_used = bool(self.entries) or _begins_with(event_log, b'{"event": ')
        if not is_used:
            for log in (event_log, event_log.with_name(METRICS)):
                if files.has_content(log):
                    return log
        names = [
            name for name in (HYPERPARAMETERS, RESOURCES, CHANNELS) if name not in self.entries
        ]
        # Every start removes the failure file, so one that is there came with or after our last
        # job.
        if not is_used or not (self.base / FAILURE).is_file():
            names.append(FAILURE)
        for name in names:
            if os.path.lexists(self.base / name):
                return self.base / name
        return None

    def claim(self, contents: Mapping[str, bytes], links: Mapping[Path, Path]) -> None:
        """Records these files and links as ours. Call it before writing them.

        The old entries stay, in case we are killed before they are replaced.
        """
        new = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
        for link, target in links.items():
            new[link.relative_to(self.base).as_posix()] = f"link to {target}"
        entries = sorted({*self.entries.items(), *new.items()})
        files.write_json(self.base / _RECORD, {"format_version": 1, "entries": entries})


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
        documents = [json.loads(content) for content in contents]
        hyperparameters, resources, channels = documents
        for text in hyperparameters.values():
            json.loads(text)  # We wrote each value as JSON text, so any other raises.
        if contents != list(map(encoded, documents)) or list(resources) != _RESOURCE_KEYS:
            return []
        if (
            resources["network_interface_name"] != "lo"
            and "sagemaker_program" not in hyperparameters
        ):
            return []
        if any((base / name).is_symlink() for name in names):
            return []
        folders = [base / "input/data" / name for name in channels]
    except (OSError, ValueError, TypeError, AttributeError):
        return []
    for folder in folders:
        candidates = [folder] if folder.is_symlink() else list(folder.glob("*"))
        for path in candidates:
            if path.is_symlink() and path.readlink().is_absolute():
                names.append(path.relative_to(base).as_posix())
    return names
