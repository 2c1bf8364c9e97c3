"""Validates a model folder in a fresh process. Run as a program, this file is that process."""

from __future__ import annotations

import contextlib
import os
import pickle
import selectors
import signal
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job import clock, diagnosis

if TYPE_CHECKING:
    from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
    from sagemaker_rl.export.reference_runner import Recording

_TIMEOUT_S = 600
_RESULT_MARK = "validated observations:"
_FAILURE_MARK = "validation failed:"
_STANDARD_STREAMS = (0, 1, 2)


def _spawn() -> tuple[int, socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        streams = [
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), descriptor) for descriptor in _STANDARD_STREAMS
        ]
        command = [sys.executable, "-P", "-m", __name__]
        return os.posix_spawn(
            sys.executable, command, os.environ, file_actions=streams, setsid=True
        ), ours


class Validator:
    """Starts at once, so that it imports RLlib while the model is being written."""

    def __init__(self) -> None:
        self._pid, self._channel = _spawn()
        self._code: int | None = None

    def validate(
        self,
        folder: Path,
        manifest: Path,
        checkpoint: Path,
        algorithm_spec: AlgorithmSpec,
        recording: Recording,
    ) -> int:
        """Returns the number of observations compared."""
        from ray import cloudpickle

        from sagemaker_rl.export.reference_runner import without_env

        work = cloudpickle.dumps(
            (folder, manifest, checkpoint, without_env(algorithm_spec), recording)
        )
        variables = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
        self._channel.settimeout(_TIMEOUT_S)
        deadline = clock.awake_s() + _TIMEOUT_S
        try:
            with contextlib.suppress(ConnectionError):  # What it said before it died follows.
                self._channel.sendall(pickle.dumps((sys.path, variables, os.getcwd(), work)))
            output = b"".join(iter(lambda: self._receive(deadline), b"")).decode(errors="replace")
        except TimeoutError:
            output = f"it did not finish in {_TIMEOUT_S} s."
        finally:
            self.close()
        if _RESULT_MARK in output and _FAILURE_MARK not in output:
            return int(output.rpartition(_RESULT_MARK)[2].split()[0])
        cause = (
            output.rpartition(_FAILURE_MARK)[2].strip() or f"its process ended with {self._code}."
        )
        raise SageMakerRLError(f"The model failed validation: {cause}")

    def close(self) -> None:
        if self._code is None:
            os.kill(self._pid, signal.SIGKILL)
            self._code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            self._channel.close()

    def _receive(self, deadline: float) -> bytes:
        with selectors.DefaultSelector() as selector:
            selector.register(self._channel, selectors.EVENT_READ)
            while not selector.select(timeout=1):
                if clock.awake_s() > deadline:
                    raise TimeoutError
        try:
            return self._channel.recv(2**16)
        except ConnectionError:
            return b""


def _main() -> int:
    from sagemaker_rl.export.comparison import compare
    from sagemaker_rl.export.reference_runner import ReferenceRunner
    from sagemaker_rl.model.loading import open_model
    from sagemaker_rl.model.manifest import read_manifest

    try:
        sys.path[:], variables, directory, work = pickle.load(sys.stdin.buffer)
        os.environ.update(variables)
        os.chdir(directory)
        folder, manifest, checkpoint, algorithm_spec, recording = pickle.loads(work)
        model = open_model(folder, read_manifest(folder, manifest))
        reference = ReferenceRunner(algorithm_spec, recording)
        reference.restore_through_learner(checkpoint)
        print(_RESULT_MARK, compare(reference, model.graphs), flush=True)
    except Exception as error:
        print(_FAILURE_MARK, diagnosis.report(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # Tearing torch down takes a second, and nothing is left to flush.
