"""Shares a series' episodes among processes, each with an env of its own."""

from __future__ import annotations

import contextlib
import multiprocessing
import multiprocessing.util
import signal
import sys
import time
from collections.abc import Generator, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.evaluation.episodes import Episode, EpisodePlayer, Series
from sagemaker_rl.job import diagnosis, host_limits
from sagemaker_rl.job.exit_codes import signal_when_parent_dies

_WORTH_SHARING_S = 2.0
_series: Series
_player: EpisodePlayer | None = None
"""Both are set only in a worker."""


def play(series: Series, count: int, workers: int | None) -> Generator[Episode, None, None]:
    """In their order. With None for `workers`, all CPUs join in if the first episode is slow."""
    first_shared = 0
    if workers in (None, 1):
        with contextlib.closing(EpisodePlayer(series)) as player:
            started = time.monotonic()
            for first_shared in range(1, count + 1):
                yield player.play(first_shared - 1)
                left_s = (time.monotonic() - started) * (count / first_shared - 1)
                if workers is None and left_s > _WORTH_SHARING_S and _cpus_to_share() > 1:
                    break
    if first_shared < count:
        yield from _in_workers(series, range(first_shared, count), workers or _cpus_to_share())


def _cpus_to_share() -> int:
    """Only on Linux is it safe to fork without being asked to."""
    return host_limits.cpu_count() if sys.platform == "linux" else 1


def _in_workers(series: Series, indices: range, workers: int) -> Iterator[Episode]:
    others = set(multiprocessing.active_children())
    # Forked, since a script's env creator cannot be sent to a new interpreter.
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(min(workers, len(indices)), context, _start, (series,)) as pool:
        try:
            # Not `map`, whose cancelled futures upset a pool that has lost its workers.
            for future in [pool.submit(_play, index) for index in indices]:
                yield future.result()
        except BrokenProcessPool:
            raise UserError(
                "A process that played episodes died. If the env cannot run in several processes, "
                "give --workers 1."
            ) from None
        except BaseException:
            # Or the pool would wait for episodes that may never end.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise


def _start(series: Series) -> None:
    global _series
    _series = series
    # A terminal sends these to the parent too, which ends us. A broken pool ends us by SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal_when_parent_dies(signal.SIGKILL)


def _play(index: int) -> Episode:
    global _player
    try:
        if _player is None:
            _player = EpisodePlayer(_series)
            # A worker leaves without running `atexit`.
            multiprocessing.util.Finalize(None, _player.close, exitpriority=0)
        return _player.play(index)
    except SageMakerRLError:
        raise
    except Exception as error:
        # As text, because the user's exception may not survive the pipe.
        raise SageMakerRLError(diagnosis.report(error)) from None
