"""Keeps a script that ends early from giving exit code 0 with no model."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import diagnosis, exit_codes, files
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.log import warn

_launchers: list[str] = []
ending = contextlib.ExitStack()
"""Closed when the script has run, for a job that began in the middle of it."""
_has_launcher = False
_has_started = False

Outputs = list[dict[str, tuple[int, int]]]


def note_launcher(launcher: type) -> None:
    """Only the script's own count, since one that evaluates may import another script's."""
    global _has_launcher
    _has_launcher |= not launcher.__module__.startswith("sagemaker_rl.")
    if launcher.__module__ == "__main__":
        _launchers.append(launcher.__name__)


def note_start() -> None:
    global _has_started
    _has_started = True


def has_launcher() -> bool:
    """Whether the script trains through a launcher, and not through Tune alone."""
    return _has_launcher


def unstarted_launchers() -> list[str]:
    """The last to be defined comes first."""
    return [] if _has_started else _launchers[::-1]


@contextlib.contextmanager
def refused(unless: Callable[[], bool]) -> Iterator[None]:
    """Makes a failure of a `sys.exit` in an env, a callback or a hook."""
    try:
        yield
    except SystemExit as exit:
        if exit_codes.is_stop(exit) or unless():
            raise
        location = diagnosis.user_location("".join(traceback.format_exception(exit)))
        call = f"sys.exit({'' if exit.code is None else repr(exit.code)})"
        raise UserError(
            f"{call} was called{f' at {location}' if location else ''}, before there was a model. "
            "Take the call out. An env ends an episode by returning `terminated`, and training "
            "ends by `stop`."
        ) from None


def outputs() -> Outputs:
    # Not `current_job`, which would keep it before the script has set variables.
    job = Job.from_variables(os.environ)
    return [files.stamps(folder) for folder in (job.model_dir, job.output_data_dir)]


def without_a_model(cause: str, before: Outputs) -> None:
    """Fails the job, unless the script wrote results of its own and so had other work to do."""
    if outputs() == before:
        raise UserError(f"There is no model. {cause}")
    warn(f"sagemaker_rl published no model. {cause}")
