"""Makes a `sys.exit()` in the user's code a fault like any other, with its file and line."""

from __future__ import annotations

import traceback
from types import TracebackType

from sagemaker_rl.job.diagnosis import PACKAGE_FOLDER


class ExitCalled(RuntimeError):
    """The user's code raised `SystemExit`, which would end the process without a word."""


class ExitsAsFaults:
    """A context manager. It surrounds every step, and a class is quicker than a generator."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, _kind: object, error: BaseException | None, _trace: TracebackType | None
    ) -> None:
        if isinstance(error, SystemExit):
            raise as_fault(error) from None


def as_fault(error: SystemExit) -> BaseException:
    """The exception to raise in place of `error`.

    An exit of ours or of Ray's stays as it is, because a signal handler may raise it in the middle
    of the user's code.
    """
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    is_ours = frame.f_code.co_filename.startswith(PACKAGE_FOLDER)
    if is_ours or frame.f_globals.get("__name__", "").startswith("ray."):
        return error
    argument = "" if error.code is None else repr(error.code)
    return ExitCalled(f"Your code called sys.exit({argument})").with_traceback(error.__traceback__)
