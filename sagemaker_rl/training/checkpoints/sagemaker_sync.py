"""Waits for SageMaker's own sync of the checkpoint folder, which does not run once a job ends.

AWS documents no way to ask its agent. The agent leaves marker files, and we go by those.
"""

from __future__ import annotations

import time
from pathlib import Path

from sagemaker_rl.job import files
from sagemaker_rl.job.log import warn

LONGEST_WAIT_S = 60.0
_UNMARKED_WAIT_S = 30.0
"""A file with no marker is taken for uploaded at this age, since markers also go away."""
_POLL_S = 0.2


def wait_for(folder: Path, limit_s: float) -> None:
    deadline = time.monotonic() + min(limit_s, LONGEST_WAIT_S)
    waiting = [path for path in folder.rglob("*") if _is_pending(path)]
    if waiting:
        print(f"Waiting for SageMaker to upload {folder}.", flush=True)
    while waiting := list(filter(_is_pending, waiting)):
        if time.monotonic() >= deadline:
            warn(
                f"SageMaker may not have uploaded {len(waiting)} file(s) of {folder}. A later job "
                "resumes from the newest checkpoint that is whole."
            )
            return
        time.sleep(_POLL_S)


def _is_pending(path: Path) -> bool:
    if path.name.endswith(files.TRANSIENT_SUFFIXES) or not path.is_file():
        return False
    written = _changed_at(path)
    if _changed_at(Path(f"{path}{files.UPLOADED_SUFFIX}")) >= written:
        return False
    is_under_way = Path(f"{path}{files.UPLOADING_SUFFIX}").exists()
    return is_under_way or time.time() - written < _UNMARKED_WAIT_S


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
