"""Turns an exception or a stack into text that begins with the cause and the user's line."""

from __future__ import annotations

import errno
import re
import sysconfig
import traceback
from pathlib import Path

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.job.secrecy.redaction import scrub

# Stacks are read as text, because that is how they arrive from other processes.
_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+),? in (?P<function>\S+)')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
PACKAGE_FOLDER = str(Path(__file__).parents[1]) + "/"
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_path("scripts"), "<", "python/ray/")
_INSTALLED_OR_SHIPPED = re.compile(r"(site|dist)-packages/|/_ray_pkg_\w+/sagemaker_rl/")
_OUT_OF_MEMORY = (
    "Lower the batch size, the replay buffer or the number of workers, or use a larger instance."
)
_EXHAUSTION = {
    "MemoryError": f"Out of memory. {_OUT_OF_MEMORY}",
    "OutOfMemoryError": f"Out of memory. {_OUT_OF_MEMORY}",
    "ObjectStoreFullError": (
        "Ray's object store is full. Lower the batch size, or give /dev/shm more room."
    ),
    "OutOfDiskError": (
        "Ray's object store is full and the disk has no room to spill to. Free some space."
    ),
}


def user_location(stack: str) -> str | None:
    """The innermost frame of the user's code, in a stack that lists the innermost call last."""
    for frame in reversed(list(_FRAME.finditer(stack))):
        if is_users(frame["file"]):
            return f"{frame['file']}:{frame['line']}, in {frame['function']}"
    return None


def is_users(file: str) -> bool:
    is_library = file.startswith((PACKAGE_FOLDER, *_LIBRARY_FOLDERS))
    return not is_library and not _INSTALLED_OR_SHIPPED.search(file)


def headline(error: BaseException) -> str:
    """The cause, then where it arose in the user's code. Secrets are hidden."""
    cause = root_cause(error)
    if isinstance(cause, SageMakerRLError):
        return scrub(str(cause))
    message = scrub(_COLOUR.sub("", str(cause))).strip()[:600]
    text = f"{type(cause).__name__}: {message}".removesuffix(": ")
    if location := user_location(_stack_text(cause)) or user_location(_stack_text(error)):
        text = f"{text} (at {scrub(location)})"
    advice = exhaustion_advice(cause)
    return f"{advice} {text}" if advice else text


def report(error: BaseException) -> str:
    """The headline, followed by the traceback unless we raised the error on purpose."""
    if isinstance(root_cause(error), SageMakerRLError):
        return headline(error)
    return f"{headline(error)}\n\n{scrub(_stack_text(error))}"


def root_cause(error: BaseException) -> BaseException:
    """Looks through the wrappers of Ray and RLlib, which say nothing themselves."""
    for _ in range(20):
        inner = getattr(error, "cause", None)
        if not isinstance(inner, BaseException):
            inner = None if str(error) else error.__cause__
        if inner is None:
            break
        error = inner
    return error


def would_recur(error: BaseException) -> bool:
    """Whether a restart could only waste time."""
    return isinstance(root_cause(error), UserError) or _is_full_disk(root_cause(error))


def _is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def exhaustion_advice(error: BaseException) -> str | None:
    if _is_full_disk(error):
        return "The disk is full. Free some space, or lower `keep_checkpoints_num`."
    if isinstance(error, RuntimeError) and "can't allocate memory" in str(error):
        return _EXHAUSTION["MemoryError"]
    for kind in type(error).__mro__:
        if kind.__name__ in _EXHAUSTION:
            return _EXHAUSTION[kind.__name__]
    return None


def _stack_text(error: BaseException) -> str:
    return _COLOUR.sub("", "".join(traceback.format_exception(error)))
