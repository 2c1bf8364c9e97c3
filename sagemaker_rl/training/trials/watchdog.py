"""Watches the trials from the driver, and ends those that are stuck, broken or told to stop."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial

from sagemaker_rl.cluster import capacity, heartbeat, hosts
from sagemaker_rl.cluster.heartbeat import Heartbeat
from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.job import clock, diagnosis, host_limits

_SAVE_AFTER_SIGNAL_S = 25.0
_SAVE_AFTER_FAULT_S = 10.0
_SILENT_AFTER_S = 3.0
_CHECK_CLUSTER_AFTER_S = 3.0
_LONG_EPISODE_STEPS = 10_000
_LONG_EPISODE_ITERATIONS = 5
_PROCESSORS = ("CPU", "GPU")


class Abandoned(Exception):
    """Ends Tune's loop from inside a callback. Tune then frees its actors and their resources."""


@dataclass(frozen=True)
class Fault:
    report: str
    is_final: bool = False


class Cluster:
    """All that the watchdog learns from Ray, and does to it."""

    read_beats = staticmethod(heartbeat.read_beats)
    frozen_stack = staticmethod(heartbeat.frozen_stack)
    request_stop = staticmethod(heartbeat.request_stop)
    forget = staticmethod(heartbeat.forget)
    alive_hosts = staticmethod(hosts.alive_hosts)
    alive_nodes = staticmethod(capacity.alive_nodes)
    resources = staticmethod(ray.cluster_resources)

    def kill(self, trial: Trial) -> None:
        if actor := trial.temporary_state.ray_actor:
            ray.kill(actor)


@dataclass
class _Watch:
    trial: Trial
    progressed_at: float
    progress: int | None = None
    """None until the trial is first heard, and 0 until it has begun to train."""
    group: str | None = None
    kill_at: float | None = None
    heard_at: dict[tuple[str, int], tuple[int, float]] = field(default_factory=dict)
    """By host and pid, the count of the latest beat and when it was first seen."""

    def is_alive(self, beat: Heartbeat, now: float) -> bool:
        count, when = self.heard_at.get((beat.host, beat.pid), (None, 0.0))
        if count != beat.count:
            when = now
            self.heard_at[beat.host, beat.pid] = (beat.count, when)
        return now - when < _SILENT_AFTER_S

    def note_progress(self, trainer: Heartbeat, beats: list[Heartbeat], now: float) -> None:
        # A worker that dies at every step would otherwise pass for progress, through its resets.
        working = [
            beat for beat in beats if beat.env_steps or beat is trainer or beat.role == "learner"
        ]
        work = sum(beat.env_steps + beat.other_work for beat in working)
        progress = work + 1 if trainer.started else 0
        if progress != self.progress:
            self.progress = progress
            self.progressed_at = now


class Watchdog(tune.Callback):
    """Leaves each trial's first fault in `faults`. Tune calls it about ten times a second."""

    def __init__(
        self,
        settings: LauncherSettings,
        stop_requested: Callable[[], bool],
        say: Callable[[str], None],
        cluster: Cluster | None = None,
        now: Callable[[], float] = clock.awake_s,
    ) -> None:
        self.faults: dict[int, Fault] = {}
        self.stopped_trials: set[int] = set()
        """Those that we ended, and that did not end by themselves."""
        self.has_lost_host = False
        self._settings = settings
        self._stop_requested = stop_requested
        self._say = say
        self._cluster = cluster or Cluster()
        self._now = now
        self._watches: dict[str, _Watch] = {}
        self._released: set[str] = set()
        """A paused trial's old processes may still beat when its new ones start."""
        self._looked_at = self._busy_at = now()
        self._memory_kills = host_limits.out_of_memory_kills()
        self._has_warned = False
        self._hosts = set(self._cluster.alive_hosts())

    @property
    def is_winding_down(self) -> bool:
        return self._stop_requested() or self.has_lost_host

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._watches[trial.trial_id] = _Watch(trial, progressed_at=self._now())

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **_: Any
    ) -> None:
        self._release(trial)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._look()
        if _index(trial) not in self.stopped_trials:
            self.faults.setdefault(_index(trial), self._fault_of_dead(trial))
        self._release(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        now = self._now()
        for watch in list(self._watches.values()):
            if watch.trial.status in (Trial.PAUSED, Trial.TERMINATED):
                self._release(watch.trial)
        if self._watches:
            self._busy_at = now
            if now - self._looked_at >= heartbeat.INTERVAL_S:
                self._look()
        elif self.is_winding_down:
            raise Abandoned
        elif now - self._busy_at > _CHECK_CLUSTER_AFTER_S:
            self._look()
            waiting = [trial for trial in trials if trial.status == trial.PENDING]
            self._give_up_if_hopeless(waiting, now - self._busy_at)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: Mapping[str, Any], **_: Any
    ) -> None:
        if result["training_iteration"] >= _LONG_EPISODE_ITERATIONS or result["done"]:
            self._warn_if_no_episode_ended(result)

    def _look(self) -> None:
        self._looked_at = self._now()
        if self._hosts and (lost := self._hosts - set(self._cluster.alive_hosts())):
            self._hosts -= lost
            self._lose(f"the host {', '.join(sorted(lost))}")
        for group, beats in self._cluster.read_beats().items():
            for beat in beats:
                if beat.trial in self._watches and group not in self._released:
                    self._watches[beat.trial].group = group
                    self._examine(self._watches[beat.trial], beat, beats)
        for watch in self._watches.values():
            if watch.kill_at is not None and self._looked_at >= watch.kill_at:
                self._kill(watch)

    def _examine(self, watch: _Watch, trainer: Heartbeat, beats: list[Heartbeat]) -> None:
        alive = [beat for beat in beats if watch.is_alive(beat, self._now())]
        if watch.kill_at is not None:
            return
        # Of a shared cluster's nodes, only those that the trial runs on matter.
        if len(alive) < len(beats) and not self._hosts and not self.has_lost_host:
            nodes = self._cluster.alive_nodes()
            if lost := {beat.host for beat in beats if beat.node not in nodes}:
                self._lose(f"the node on {', '.join(sorted(lost))}")
        if any(beat.longest_episode >= _LONG_EPISODE_STEPS for beat in beats):
            self._warn_if_no_episode_ended(watch.trial.last_result)
        if broken := next((beat for beat in beats if beat.fault), None):
            fault = Fault(str(broken.fault), broken.fault_is_final)
            self._end(watch, fault, 0 if broken.fault_spoils_state else _SAVE_AFTER_FAULT_S)
        elif self.is_winding_down:
            self._end(watch, None, _SAVE_AFTER_SIGNAL_S if trainer.started else 0)
        elif self._is_stalled(watch, trainer, beats, alive):
            fault = Fault(self._stall_report(trainer, beats, alive))
            self._end(watch, fault, _SAVE_AFTER_FAULT_S if trainer.started else 0)

    def _lose(self, what: str) -> None:
        self.has_lost_host = True
        self._say(f"Lost {what}. Training saves, and goes on with the others.")

    def _end(self, watch: _Watch, fault: Fault | None, grace_s: float) -> None:
        index = _index(watch.trial)
        self.stopped_trials.add(index)
        if fault:
            self.faults.setdefault(index, fault)
        if grace_s and watch.group:
            self._cluster.request_stop(watch.group, for_fault=fault is not None)
        watch.kill_at = self._now() + grace_s

    def _kill(self, watch: _Watch) -> None:
        watch.kill_at = math.inf
        if watch.progress and _index(watch.trial) not in self.faults:
            self._say("The trial could not be interrupted in time, so its last checkpoint is used.")
        self._cluster.kill(watch.trial)

    def _is_stalled(
        self, watch: _Watch, trainer: Heartbeat, beats: list[Heartbeat], alive: list[Heartbeat]
    ) -> bool:
        now = self._now()
        watch.note_progress(trainer, beats, now)
        limit_s: float = getattr(self._settings, _timeout_setting(trainer))
        has_stuck_env = any(beat.env_call_s > limit_s and beat.env_steps for beat in alive)
        return has_stuck_env or now - watch.progressed_at > limit_s

    def _stall_report(
        self, trainer: Heartbeat, beats: list[Heartbeat], alive: list[Heartbeat]
    ) -> str:
        stacks = {}
        dead = 0
        for beat in sorted(beats, key=lambda beat: -beat.env_call_s):
            stack = beat.stack if beat in alive else self._cluster.frozen_stack(beat)
            if stack:
                stacks[f"{beat.role} (pid {beat.pid} on {beat.host})"] = stack
            elif beat not in alive:
                dead += 1

        setting = _timeout_setting(trainer)
        limit_s = getattr(self._settings, setting)
        if trainer.started:
            summary = f"Training stalled: no env step for {limit_s:g} s."
        else:
            summary = f"Start-up stalled: training had not begun for {limit_s:g} s."
        for name, stack in stacks.items():
            if place := diagnosis.user_location(stack):
                summary += f" The {name} is stuck at {place}."
                break
        if dead:
            summary += f" {dead} worker(s) died."
        summary += self._memory_note()
        summary += f" If it is only slow, raise `rl.launcher.{setting}`."
        dumps = [f"Stack of the {name}:\n{stack.rstrip()}" for name, stack in stacks.items()]
        return "\n\n".join([summary, *dumps])

    def _warn_if_no_episode_ended(self, result: Mapping[str, Any]) -> None:
        if not result.get("episodes_total") and not self._has_warned:
            self._has_warned = True
            self._say(
                "Warning: no episode has ended, so there is no reward to report. "
                "If the env never ends an episode, set `rl.training.config.horizon`. "
                "Do not cut one that is only long."
            )

    def _fault_of_dead(self, trial: Trial) -> Fault:
        error = trial.get_pickled_error()
        if error is not None and not isinstance(error, ray.exceptions.RayActorError):
            return Fault(diagnosis.report(error))
        detail = str(error or trial.get_error()).strip()
        note = self._memory_note(certain="running low on memory" in detail)
        if not note:
            note = " It was killed, perhaps for lack of memory, or native code crashed."
        return Fault(f"The trainer's process died.{note}\n\n{detail}")

    def _memory_note(self, certain: bool = False) -> str:
        if not certain and host_limits.out_of_memory_kills() == self._memory_kills:
            return ""
        limit = host_limits.readable_size(host_limits.memory_bytes())
        return (
            f" Out of memory: a process was killed at the limit of {limit}. Lower the batch size, "
            "the replay buffer or the number of workers, or use a larger instance."
        )

    def _give_up_if_hopeless(self, waiting: list[Trial], waited_s: float) -> None:
        if not waiting or self.has_lost_host:
            return
        resources = self._cluster.resources()
        has = {name: amount for name, amount in resources.items() if name in _PROCESSORS}
        needs = {_index(trial): _processors_needed(trial) for trial in waiting}
        if not any(_fits(need, has) for need in needs.values()):
            why = "can never begin"
        elif waited_s > self._settings.startup_timeout_s:
            why = "had not begun after `rl.launcher.startup_timeout_s`"
        else:
            return
        for index, need in needs.items():
            report = f"Start-up stalled: the trial {why}. It needs {need}, and Ray has {has}."
            self.faults[index] = Fault(report, is_final=True)
        raise Abandoned

    def _release(self, trial: Trial) -> None:
        watch = self._watches.pop(trial.trial_id, None)
        if watch and watch.group:
            self._released.add(watch.group)
            self._cluster.forget(watch.group)


def _index(trial: Trial) -> int:
    return trial.config["trial"]


def _timeout_setting(trainer: Heartbeat) -> str:
    return "stall_timeout_s" if trainer.started else "startup_timeout_s"


def _processors_needed(trial: Trial) -> dict[str, float]:
    required = trial.placement_group_factory.required_resources
    return {name: required[name] for name in _PROCESSORS if name in required}


def _fits(need: Mapping[str, float], has: Mapping[str, float]) -> bool:
    return all(has.get(name, 0) >= amount for name, amount in need.items())
