"""metrics.jsonl and TensorBoard events in the intermediate folder."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from sagemaker_rl.algorithms.rllib.results import flat_numbers
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import growing_files
from sagemaker_rl.job.events import METRICS
from sagemaker_rl.job.files import has_content
from sagemaker_rl.training.checkpoints.store import read_rows


class MetricsLog:
    def __init__(self, intermediate_dir: Path) -> None:
        self._folder = intermediate_dir
        self.file = intermediate_dir / METRICS
        self._events_name = f"events.out.tfevents.{int(time.time())}.sagemaker_rl"

    def check_is_ours(self) -> None:
        if has_content(self.file) and not read_rows(self.file):
            raise UserError(
                f"{self.file} was not written by sagemaker_rl, and the job's metrics need its "
                "place. Move it away, or use another output folder."
            )

    def rewrite(self, rows: Iterable[Mapping[str, Any]]) -> None:
        in_order = sorted(rows, key=lambda row: row["timestamp"])
        growing_files.rewrite(self.file, b"".join(map(_line, in_order)))

    def append(self, row: Mapping[str, Any]) -> None:
        growing_files.append(self.file, _line(row))
        path = self._folder / "tensorboard" / f"trial_{row['trial']:03d}" / self._events_name
        path.parent.mkdir(parents=True, exist_ok=True)
        events = [_event(row)]
        if not path.exists():
            events.insert(0, Event(wall_time=row["timestamp"], file_version="brain.Event:2"))
        growing_files.append(path, _records(events))


def _line(row: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(row)}\n".encode()


def _event(row: Mapping[str, Any]) -> Event:
    metrics = {key: value for key, value in row.items() if key not in ("trial", "timestamp")}
    scalars = flat_numbers(metrics)
    values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
    summary = Summary(value=values)
    return Event(wall_time=row["timestamp"], step=row["timesteps_total"], summary=summary)


def _records(events: Iterable[Event]) -> bytes:
    """By way of a scratch file, since tensorboardX's writer cannot append to one."""
    with tempfile.NamedTemporaryFile() as scratch:
        writer = RecordWriter(scratch.name)
        for event in events:
            writer.write(event.SerializeToString())
        writer.close()
        return scratch.read()
