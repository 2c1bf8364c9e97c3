"""Signs of life from each process of a trial, so that the driver can watch it from outside.

A thread in each process writes a `Heartbeat` to Ray's key-value store, under the trial's placement
group.
"""

from __future__ import annotations

import faulthandler
import json
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import ray
from ray.experimental import internal_kv

from sagemaker_rl.errors import NotFiniteFault
from sagemaker_rl.job import clock, diagnosis

SCRATCH_VARIABLE = "SAGEMAKER_RL_SCRATCH"
INTERVAL_S = 0.5
_FROZEN_AFTER_S = 3


@dataclass
class Heartbeat:
    role: str = ""
    host: str = ""
    node: str = ""
    """Ray's id for it."""
    pid: int = 0
    count: int = 0
    trial: str | None = None
    """Set only by the trial's own process."""
    started: bool = False
    env_steps: int = 0
    other_work: int = 0
    """Gradient updates, resets and saves."""
    longest_episode: int = 0
    env_call_s: float = 0.0
    """How long the current call into the env has lasted."""
    stack: str = ""
    fault: str | None = None
    fault_is_final: bool = False
    fault_spoils_state: bool = False
    fault_in_env: bool = False


beat = Heartbeat()
env_call_started: float | None = None
env_stack: Callable[[], str] | None = None
"""For an env in other processes, where the one is that keeps this process waiting."""
on_stop_request: Callable[[], None] | None = None
stop_is_for_fault = False
_key: bytes | None = None
_sending = threading.Lock()
_call_seen = (0.0, 0.0)


def start(role: str) -> None:
    """Does nothing outside a trial, and nothing the second time."""
    global _key
    group = ray.util.get_current_placement_group() if ray.is_initialized() else None
    if group is None or _key is not None:
        return
    beat.role = role
    beat.host = socket.gethostname()
    beat.pid = os.getpid()
    beat.node = ray.get_runtime_context().get_node_id()
    _key = f"beat/{group.id.hex()}/{beat.host}/{beat.pid}".encode()
    stop_key = f"stop/{group.id.hex()}".encode()
    threading.Thread(
        target=_keep_sending, args=(_namespace(), stop_key), name="heartbeat", daemon=True
    ).start()


def report_started() -> None:
    """Sends at once, or native code that freezes the process would look like a slow start."""
    beat.started = True
    if _key is not None:
        _send(_namespace())


def report_fault(error: BaseException, while_sampling: bool = False) -> None:
    """RLlib swallows errors of remote workers and learner threads, so they travel this way too."""
    if _key is not None and beat.fault is None:
        beat.fault_is_final = diagnosis.would_recur(error)
        beat.fault_spoils_state = isinstance(diagnosis.root_cause(error), NotFiniteFault)
        beat.fault_in_env = while_sampling and not beat.fault_spoils_state
        beat.fault = diagnosis.report(error)
        _send(_namespace())


def read_beats() -> dict[str, list[Heartbeat]]:
    """The latest beat of every process, by placement group."""
    beats: dict[str, list[Heartbeat]] = {}
    for key in internal_kv._internal_kv_list(b"beat/", namespace=_namespace()):
        if content := internal_kv._internal_kv_get(key, namespace=_namespace()):
            group = key.decode().split("/")[1]
            beats.setdefault(group, []).append(Heartbeat(**json.loads(content)))
    return beats


def request_stop(group: str, for_fault: bool) -> None:
    reason = b"fault" if for_fault else b"signal"
    internal_kv._internal_kv_put(f"stop/{group}".encode(), reason, namespace=_namespace())


def forget(group: str) -> None:
    for prefix in (f"beat/{group}/", f"stop/{group}"):
        internal_kv._internal_kv_del(prefix.encode(), del_by_prefix=True, namespace=_namespace())


def frozen_stack(last_beat: Heartbeat) -> str | None:
    """The stack of a process on this host in which native code holds the GIL."""
    file = _stack_file(last_beat.pid)
    if file is None or last_beat.host != socket.gethostname() or not file.exists():
        return None
    main_thread = file.read_text().strip().rpartition("(most recent call first):\n")[2]
    return "\n".join(reversed(main_thread.splitlines())) or None


def _namespace() -> bytes:
    return f"sagemaker_rl/{ray.get_runtime_context().get_job_id()}".encode()


def _stack_file(pid: int) -> Path | None:
    folder = os.environ.get(SCRATCH_VARIABLE)
    return Path(folder) / f"stack-{pid}" if folder and os.path.isdir(folder) else None


def _keep_sending(namespace: bytes, stop_key: bytes) -> None:
    global stop_is_for_fault
    with open(_stack_file(os.getpid()) or os.devnull, "a") as stack_file:
        work = None
        while True:
            # Each beat puts the dump off, so it happens only when this thread cannot run.
            faulthandler.dump_traceback_later(_FROZEN_AFTER_S, file=stack_file)
            earlier_work = work
            work = (beat.env_steps, beat.other_work)
            frame = sys._current_frames().get(threading.main_thread().ident or 0)
            if work == earlier_work and frame:
                beat.stack = "".join(traceback.format_stack(frame, limit=40))
                if env_stack and env_call_started:
                    beat.stack = env_stack() or beat.stack
            else:
                beat.stack = ""
            del frame
            try:
                _send(namespace)
                reason = on_stop_request and internal_kv._internal_kv_get(
                    stop_key, namespace=namespace
                )
                if on_stop_request and reason:
                    stop_is_for_fault = reason == b"fault"
                    on_stop_request()
            except Exception:
                pass  # Ray is busy or going down. A lasting silence is itself reported as a stall.
            time.sleep(INTERVAL_S)


def _send(namespace: bytes) -> None:
    with _sending:
        beat.env_call_s = _env_call_s()
        beat.count += 1
        internal_kv._internal_kv_put(_key, json.dumps(asdict(beat)).encode(), namespace=namespace)


def _env_call_s() -> float:
    """Counts from the first beat that saw the call, less the time that we were frozen."""
    global _call_seen
    started = env_call_started
    if started is None:
        return 0.0
    if _call_seen[0] != started:
        _call_seen = (started, clock.awake_s())
    return clock.awake_s() - _call_seen[1]
