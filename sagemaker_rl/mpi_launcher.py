"""`MPILauncher`: runs a 2019 script once, and leaves the work of its processes to Ray."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.user_script import run_as_main

__all__ = ["MPILauncher"]

_PROCESSES_VARIABLE = "SAGEMAKER_RL_MPI_PROCESSES"


class MPILauncher:
    def __init__(
        self,
        train_script: str,
        train_script_args: Sequence[str] | None = None,
        num_of_processes_per_host: int = 1,
        instance_type: str | bool = False,
    ) -> None:
        self._script = Path(sys.argv[0]).absolute().parent / train_script
        self._arguments = list(train_script_args or ())
        self._processes_on_each_host = num_of_processes_per_host

    def mpi_run(self) -> None:
        if not self._script.is_file():
            raise UserError(f"There is no script at {self._script}.")
        processes = self._processes_on_each_host * len(current_job().hosts)
        os.environ[_PROCESSES_VARIABLE] = str(processes)
        run_as_main(self._script, self._arguments)


def _processes() -> int:
    """How many MPI would have started."""
    return int(os.environ.get(_PROCESSES_VARIABLE, "1"))
