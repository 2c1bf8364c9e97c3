"""events.jsonl: what happened to a job besides its iterations. See docs/report.md."""

from __future__ import annotations

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from sagemaker_rl.job import files, growing_files
from sagemaker_rl.job.secrecy.redaction import scrub_strings

FORMAT_VERSION = 1
EVENTS = "events.jsonl"
METRICS = "metrics.jsonl"


class EventLog:
    def __init__(self, intermediate_dir: Path) -> None:
        self._file = intermediate_dir / EVENTS

    def note(self, event: str, **fields: Any) -> None:
        # Scrubbing the finished line could break its JSON.
        line = json.dumps({"event": event, "timestamp": time.time(), **scrub_strings(fields)})
        with contextlib.suppress(OSError):  # A full disk is for the trial to report.
            if event == "start" and files.has_content(self._file):
                with self._file.open("rb") as file:
                    file.seek(-1, os.SEEK_END)
                    if file.read() != b"\n":  # A killed job has left half a line.
                        line = f"\n{line}"
            growing_files.append(self._file, f"{line}\n".encode())
