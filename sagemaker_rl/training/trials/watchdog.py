"""Watches the trials from the driver, and ends those that are stuck, broken or told to stop."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import tune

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


class Abandoned(Exception):
    """Ends Tune's loop from inside a callback. Tune then frees its actors and their resources."""


@dataclass(frozen=True)
class Fault:
    report: str
    is_final: bool = False


@dataclass
class _Watch:
    trial: Any
    progress: Any = None
    progressed_at: float = field(default_factory=clock.awake_s)
    group: str | None = None
    kill_at: float | None = None
    heard_at: dict[tuple[str, int], tuple[int, float]] = field(default_factory=dict)

    def is_alive(self, beat: Heartbeat) -> bool:
        count, when = self.heard_at.get((beat.host, beat.pid), (None, 0.0))
        if count != beat.count:
            when = clock.awake_s()
            self.heard_at[beat.host, beat.pid] = (beat.count, when)
        return clock.awake_s() - when < _SILENT_AFTER_S


class Watchdog(tune.Callback):
    """Tune calls it about ten times a second. It leaves the first fault of each trial
    in `faults`.
    """

    def __init__(
        self,
        settings: LauncherSettings,
        stop_requested: Callable[[], bool],
        say: Callable[[str], None],
    ) -> None:
        self.faults: dict[int, Fault] = {}
        self.stopped_trials: set[int] = set()
        """Those that we ended, and that did not end by themselves."""
        self._settings = settings
        self._stop_requested = stop_requested
        self._say = say
        self._watches: dict[str, _Watch] = {}
        self._looked_at = self._busy_at = clock.awake_s()
        self._memory_kills = host_limits.out_of_memory_kills()
        self._has_warned = False
        self._hosts = set(hosts.alive_hosts())
        self.has_lost_host = False

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._watches[trial.trial_id] = _Watch(trial)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._release(trial)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._look()
        if trial.config["trial"] not in self.stopped_trials:
            self.faults.setdefault(trial.config["trial"], self._fault_of_dead(trial))
        self._release(trial)

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        now = clock.awake_s()
        if self._watches:
            self._busy_at = now
            if now - self._looked_at >= heartbeat.INTERVAL_S:
                self._look()
        elif self._stop_requested() or self.has_lost_host:
            raise Abandoned
        elif now - self._busy_at > _CHECK_CLUSTER_AFTER_S:
            self._look()
            self._give_up_if_hopeless(
                [trial for trial in trials if trial.status == trial.PENDING], now - self._busy_at
            )

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: Any, **_: Any
    ) -> None:
        if result["training_iteration"] >= _LONG_EPISODE_ITERATIONS or result["done"]:
            self._warn_if_no_episode_ended(result)

    def _look(self) -> None:
        self._looked_at = clock.awake_s()
        if self._hosts and (lost := self._hosts - set(hosts.alive_hosts())):
            self._hosts -= lost
            self._lose(f"the host {', '.join(sorted(lost))}")
        for group, beats in heartbeat.read_beats().items():
            for beat in beats:
                if beat.trial in self._watches:
                    self._watches[beat.trial].group = group
                    self._examine(self._watches[beat.trial], beat, beats)
        for watch in self._watches.values():
            if watch.kill_at is not None and self._looked_at >= watch.kill_at:
                watch.kill_at = float("inf")
                if watch.progress and watch.trial.config["trial"] not in self.faults:
                    self._say(
                        "The trial could not be interrupted in time, so its last checkpoint is "
                        "used."
                    )
                if actor := watch.trial.temporary_state.ray_actor:
                    ray.kill(actor)

    def _examine(self, watch: _Watch, trainer: Heartbeat, beats: list[Heartbeat]) -> None:
        alive = [beat for beat in beats if watch.is_alive(beat)]
        if watch.kill_at is not None:
            return
        # Of a shared cluster's nodes, only those that the trial runs on matter.
        if len(alive) < len(beats) and not self._hosts and not self.has_lost_host:
            nodes = capacity.alive_nodes()
            if lost := {beat.host for beat in beats if beat.node not in nodes}:
                self._lose(f"the node on {', '.join(sorted(lost))}")
        if any(beat.longest_episode >= _LONG_EPISODE_STEPS for beat in beats):
            self._warn_if_no_episode_ended(watch.trial.last_result)
        if broken := next((beat for beat in beats if beat.fault), None):
            fault = Fault(str(broken.fault), broken.fault_is_final)
            self._end(watch, fault, 0 if broken.fault_spoils_state else _SAVE_AFTER_FAULT_S)
        elif self._stop_requested() or self.has_lost_host:
            self._end(watch, None, _SAVE_AFTER_SIGNAL_S if trainer.started else 0)
        elif stall := self._stall(watch, trainer, beats, alive):
            self._end(watch, Fault(stall), _SAVE_AFTER_FAULT_S if trainer.started else 0)

    def _lose(self, what: str) -> None:
        self.has_lost_host = True
        self._say(f"Lost {what}. Training saves, and goes on with the others.")

    def _end(self, watch: _Watch, fault: Fault | None, grace_s: float) -> None:
        index = watch.trial.config["trial"]
        self.stopped_trials.add(index)
        if fault:
            self.faults.setdefault(index, fault)
        if grace_s and watch.group:
            heartbeat.request_stop(watch.group, for_fault=fault is not None)
        watch.kill_at = clock.awake_s() + grace_s

    def _stall(
        self, watch: _Watch, trainer: Heartbeat, beats: list[Heartbeat], alive: list[Heartbeat]
    ) -> str | None:
        # A worker that dies at every step would otherwise pass for progress, through its resets.
        stepping = [
            beat for beat in beats if beat.env_steps or beat is trainer or beat.role == "learner"
        ]
        progress = (
            trainer.started and sum(beat.env_steps + beat.other_work for beat in stepping) + 1
        )
        if progress != watch.progress:
            watch.progress = progress
            watch.progressed_at = clock.awake_s()
        setting = "stall_timeout_s" if trainer.started else "startup_timeout_s"
        limit_s = getattr(self._settings, setting)
        stuck = [beat for beat in alive if beat.env_call_s > limit_s and beat.env_steps]
        if clock.awake_s() - watch.progressed_at <= limit_s and not stuck:
            return None
        stacks = {
            f"{beat.role} (pid {beat.pid} on {beat.host})": stack
            for beat in sorted(beats, key=lambda beat: -beat.env_call_s)
            if (stack := beat.stack if beat in alive else heartbeat.frozen_stack(beat))
        }
        places = [
            (name, place)
            for name, stack in stacks.items()
            if (place := diagnosis.user_location(stack))
        ]
        where = f" The {places[0][0]} is stuck at {places[0][1]}." if places else ""
        lost = sum(1 for beat in beats if beat not in alive and not heartbeat.frozen_stack(beat))
        what = (
            "Training stalled: no env step"
            if trainer.started
            else "Start-up stalled: training had not begun"
        )
        summary = (
            f"{what} for {limit_s:g} "
            f"s.{where}{f' {lost} worker(s) died.' if lost else ''}{self._memory_note()} If it is "
            f"only slow, raise `rl.launcher.{setting}`."
        )
        return "\n\n".join(
            [
                summary,
                *(f"Stack of the {name}:\n{stack.rstrip()}" for name, stack in stacks.items()),
            ]
        )

    def _warn_if_no_episode_ended(self, result: Mapping[str, Any]) -> None:
        if not result.get("episodes_total") and not self._has_warned:
            self._has_warned = True
            self._say(
                "Warning: no episode has ended, so there is no reward to report. "
                "If the env never ends an episode, set `rl.training.config.horizon`."
            )

    def _fault_of_dead(self, trial: Any) -> Fault:
        error = trial.get_pickled_error()
        if error is not None and not isinstance(error, ray.exceptions.RayActorError):
            return Fault(diagnosis.report(error))
        detail = str(error or trial.get_error()).strip()
        is_memory = "running low on memory" in detail
        note = (
            self._memory_note(is_memory)
            or " It was killed, perhaps for lack of memory, or native code crashed."
        )
        return Fault(f"The trainer's process died.{note}\n\n{detail}")

    def _memory_note(self, certain: bool = False) -> str:
        if not certain and host_limits.out_of_memory_kills() == self._memory_kills:
            return ""
        return (
            " Out of memory: a process was killed at the limit of "
            f"{host_limits.readable_size(host_limits.memory_bytes())}. Lower the batch size, the "
            "replay buffer or the number of workers, or use a larger instance."
        )

    def _give_up_if_hopeless(self, waiting: list[Any], waited_s: float) -> None:
        has = {
            name: amount
            for name, amount in ray.cluster_resources().items()
            if name in ("CPU", "GPU")
        }
        asked = {
            trial.config["trial"]: trial.placement_group_factory.required_resources
            for trial in waiting
        }
        needs = {
            index: {name: own[name] for name in ("CPU", "GPU") if name in own}
            for index, own in asked.items()
        }
        can_fit = any(
            all(has.get(name, 0) >= amount for name, amount in own.items())
            for own in needs.values()
        )
        if (
            not waiting
            or self.has_lost_host
            or (can_fit and waited_s <= self._settings.startup_timeout_s)
        ):
            return
        why = (
            "had not begun after `rl.launcher.startup_timeout_s`" if can_fit else "can never begin"
        )
        for index, own in needs.items():
            self.faults[index] = Fault(
                f"Start-up stalled: the trial {why}. It needs {own}, and Ray has {has}.", True
            )
        raise Abandoned

    def _release(self, trial: Any) -> None:
        watch = self._watches.pop(trial.trial_id, None)
        if watch and watch.group:
            heartbeat.forget(watch.group)
