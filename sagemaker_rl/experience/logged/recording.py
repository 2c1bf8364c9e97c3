"""Writes steps of play as Parquet files. docs/logged-data.md describes the format."""

from __future__ import annotations

import json
import secrets
import time
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Space

FORMAT_VERSION = 1
METADATA_KEY = b"sagemaker_rl"
OBSERVATIONS, ACTIONS, NEXT_OBSERVATIONS = "observations", "actions", "next_observations"
"""Each leaf of a space has a column, named as the graph's inputs and outputs are."""
# A file is written as soon as one of these is reached.
PART_STEPS = 10_000
PART_BYTES = 16 * 2**20
PART_S = 300.0


class Recorder:
    """Takes one env's steps in order.

    Each recorder has a name of its own, so any number can share a folder.
    """

    def __init__(self, folder: Path, observation_space: Space, action_space: Space) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"Cannot record to {folder}: {error.strerror}. Name a folder that can be made."
            ) from None
        self._folder = folder
        self._observation_space = observation_space
        self._action_space = action_space
        self._name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(6)}"
        self._parts = self._episode = self._step = 0
        self._begin_part()

    def add(
        self,
        observation: list[Array],
        action: Any,
        reward: float,
        terminated: bool,
        truncated: bool,
        next_observation: list[Array],
        log_probability: float | None,
        probabilities: Array | None,
    ) -> None:
        """The observations are as `spaces.read` returns them, the action as the env took it."""
        arrays = [
            *observation,
            *spaces.read(self._action_space, action, "The action"),
            *next_observation,
        ]
        self._arrays.append(arrays)
        if log_probability is not None:
            log_probability = float(log_probability)
        if probabilities is not None:
            probabilities = np.array(probabilities, np.float64).ravel()
        self._rows.append(
            (
                f"{self._name}-{self._episode}",
                self._step,
                float(reward),
                bool(terminated),
                bool(truncated),
                log_probability,
                probabilities,
            )
        )
        self._bytes += sum(array.nbytes for array in arrays)
        self._bytes += 8 if probabilities is None else probabilities.nbytes
        if terminated or truncated:
            self._episode += 1
            self._step = 0
        else:
            self._step += 1
        is_full = len(self._rows) >= PART_STEPS or self._bytes >= PART_BYTES
        if is_full or time.monotonic() >= self._due_at:
            self._write_part()

    def close(self) -> None:
        """Writes the steps that are still in memory."""
        del self._arrays[len(self._rows) :]  # An interrupt may have come in the middle of a step.
        if self._rows:
            self._write_part()

    def _begin_part(self) -> None:
        self._rows: list[tuple[Any, ...]] = []
        self._arrays: list[list[Array]] = []
        self._bytes = 0
        self._due_at = time.monotonic() + PART_S

    def _write_part(self) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        types = {
            "episode_id": pa.string(),
            "step": pa.int64(),
            "reward": pa.float64(),
            "terminated": pa.bool_(),
            "truncated": pa.bool_(),
            "action_log_probability": pa.float64(),
            "all_action_probabilities": pa.list_(pa.float64()),
        }
        plain = zip(types.items(), zip(*self._rows, strict=True), strict=True)
        columns = {name: pa.array(values, kind) for (name, kind), values in plain}
        names = [
            *spaces.tensor_names(self._observation_space, OBSERVATIONS),
            *spaces.tensor_names(self._action_space, ACTIONS),
            *spaces.tensor_names(self._observation_space, NEXT_OBSERVATIONS),
        ]
        for name, values in zip(names, zip(*self._arrays, strict=True), strict=True):
            flat = pa.array(np.stack(values).ravel())
            columns[name] = (
                pa.FixedSizeListArray.from_arrays(flat, values[0].size) if values[0].ndim else flat
            )
        description = {
            "format_version": FORMAT_VERSION,
            "observation_space": self._observation_space.to_json(),
            "action_space": self._action_space.to_json(),
        }
        content = pa.BufferOutputStream()
        table = pa.table(columns, metadata={METADATA_KEY: json.dumps(description)})
        parquet.write_table(table, content, compression="zstd", write_page_checksum=True)
        files.write_atomically(
            self._folder / f"{self._name}-{self._parts:08d}.parquet", content.getvalue()
        )
        self._parts += 1
        self._begin_part()
