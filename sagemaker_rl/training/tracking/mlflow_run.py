"""One trial's run in MLflow."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from sagemaker_rl.algorithms.rllib.results import flat_numbers
from sagemaker_rl.model.manifest import MANIFEST, read_manifest
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_TRIAL_TAG = "sagemaker_rl.trial"
_SENT_TAG = "sagemaker_rl.sent_until"
_PARAMS_AT_ONCE = 100
_METRICS_AT_ONCE = 900
_MAX_NAME_LENGTH = 240
_MAX_VALUE_LENGTH = 500


class MlflowRun:
    """It is found again by the trial's id, which every checkpoint holds."""

    def __init__(
        self, client: MlflowClient, experiment_id: str, spec: TrialSpec, name: str
    ) -> None:
        self._client = client
        identity = spec.identity
        trial = f"{identity.run_id or identity.checkpoint_dir_hash}-{spec.index}"
        found = client.search_runs([experiment_id], f"tags.`{_TRIAL_TAG}` = '{trial}'")
        if found:
            run = found[0]
            client.update_run(run.info.run_id, status="RUNNING")
        else:
            run = client.create_run(experiment_id, tags={_TRIAL_TAG: trial}, run_name=name)
        self.id: str = run.info.run_id
        self._sent_until = float(run.data.tags.get(_SENT_TAG, 0))
        self._first_settings = dict(run.data.params)
        self._settings: dict[str, str] = {}

    def send_settings(self, settings: Mapping[str, Any]) -> None:
        """MLflow lets no parameter change, so a later value becomes a tag."""
        texts = {_name(key.removeprefix("rl.")): _text(value) for key, value in settings.items()}
        new = [(key, text) for key, text in texts.items() if self._settings.get(key) != text]
        for start in range(0, len(new), _PARAMS_AT_ONCE):
            params = []
            tags = []
            for key, text in new[start : start + _PARAMS_AT_ONCE]:
                if self._first_settings.setdefault(key, text) == text:
                    params.append(Param(key, text))
                else:
                    tags.append(RunTag(f"changed.{key}", text))
            self._client.log_batch(self.id, params=params, tags=tags)
        self._settings = texts

    def send_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Skips those that this or an earlier start has sent."""
        metrics: list[Metric] = []
        for row in rows:
            if row["timestamp"] > self._sent_until:
                metrics += _metrics_of(row)
            if metrics and (len(metrics) > _METRICS_AT_ONCE or row is rows[-1]):
                self._client.log_batch(self.id, metrics)
                self._client.set_tag(self.id, _SENT_TAG, repr(row["timestamp"]))
                self._sent_until = row["timestamp"]
                metrics = []

    def send_model(self, folder: Path) -> None:
        """Only what the manifest lists, since the folder may also hold the user's own files."""
        for name in (*read_manifest(folder).files, MANIFEST):
            self._client.log_artifact(self.id, str(folder / name), str(Path("model", name).parent))

    def end(self, status: str) -> None:
        self._client.set_terminated(self.id, status)


def _metrics_of(row: Mapping[str, Any]) -> list[Metric]:
    milliseconds = int(row["timestamp"] * 1000)
    return [
        Metric(_name(key), float(value), milliseconds, int(row["timesteps_total"]))
        for key, value in flat_numbers(row).items()
        if key not in ("trial", "timestamp")
    ]


def _name(key: str) -> str:
    """MLflow takes few characters, and nothing that could be read as another path."""
    parts = re.sub(r"[^\w./ -]", "_", key)[:_MAX_NAME_LENGTH].split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_MAX_VALUE_LENGTH]
