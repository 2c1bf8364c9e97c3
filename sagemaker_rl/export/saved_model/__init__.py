"""Exports a TensorFlow SavedModel from the ONNX graphs.

TensorFlow is imported only in a process of its own.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from sagemaker_rl.errors import SageMakerRLError, UserError, missing_extra
from sagemaker_rl.export.saved_model.operators import OPERATORS
from sagemaker_rl.job import clock
from sagemaker_rl.model.graph import Graph

_TIMEOUT_S = 300
FAILURE_MARK = "conversion failed:"


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def check_possible(graphs: Iterable[Graph]) -> None:
    if obstacle := _obstacle(graphs):
        raise UserError(f"`rl.launcher.saved_model` is true. {obstacle}")


def export(
    graphs: Mapping[str, Graph], recording: Mapping[str, list[Any]], target: Path, mode: bool | str
) -> None:
    """`mode` is `rl.launcher.saved_model`."""
    if mode is False:
        return
    problem = _obstacle(graphs.values()) or _convert(graphs, recording, target)
    if problem is None:
        return
    shutil.rmtree(target, ignore_errors=True)
    if mode is True:
        raise SageMakerRLError(f"`rl.launcher.saved_model` is true. {problem}")
    print(f"No TensorFlow SavedModel is published. {problem}", flush=True)


def _obstacle(graphs: Iterable[Graph]) -> str | None:
    if not is_installed():
        return missing_extra("tensorflow", "tensorflow", "A SavedModel")
    used = set()
    for graph in graphs:
        nodes = onnx.load_from_string(graph.content).graph.node
        used |= {node.op_type for node in nodes}
    if unknown := sorted(used - set(OPERATORS)):
        return (
            f"The model uses the ONNX operator {', '.join(unknown)}, which cannot be converted to "
            "TensorFlow."
        )
    return None


def _convert(
    graphs: Mapping[str, Graph], recording: Mapping[str, list[Any]], target: Path
) -> str | None:
    with tempfile.TemporaryFile() as work:
        pickle.dump((graphs, recording, target), work)
        work.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__name__}.conversion"],
            stdin=work,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"},
            start_new_session=True,
        )
    deadline = clock.awake_s() + _TIMEOUT_S
    errors = None
    with process:
        try:
            while errors is None and clock.awake_s() < deadline:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    _, errors = process.communicate(timeout=1)
        finally:
            process.kill()
    if errors is None:
        return f"The conversion to TensorFlow did not finish in {_TIMEOUT_S} s."
    if process.returncode == 0:
        return None
    output = errors.decode(errors="replace").strip()
    cause = output.rpartition(FAILURE_MARK if FAILURE_MARK in output else "\n")[2]
    cause = " ".join(cause.split())[:400]
    return f"The conversion to TensorFlow failed: {cause or process.returncode}"
