"""events.jsonl: what happened to a job besides its iterations. docs/report.md describes
the format.
"""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sagemaker_rl.job.secrecy.redaction import scrub

FORMAT_VERSION = 1
EVENTS = "events.jsonl"
METRICS = "metrics.jsonl"


class EventLog:
    def __init__(self, intermediate_dir: Path) -> None:
        self._file = intermediate_dir / EVENTS

    def note(self, event: str, **fields: Any) -> None:
        line = json.dumps({"event": event, "timestamp": time.time(), **_scrubbed(fields)})
        # A full disk is for the trial to report. A killed job may have left half a line, so a start
        # begins a new one.
        with contextlib.suppress(OSError), self._file.open("a") as file:
            file.write(f"\n{line}\n" if event == "start" and file.tell() else f"{line}\n")


def _scrubbed(value: Any) -> Any:
    """Before it becomes JSON, which hiding could otherwise break."""
    if isinstance(value, Mapping):
        return {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_scrubbed, value))
    return scrub(value) if isinstance(value, str) else value
