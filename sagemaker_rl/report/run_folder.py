"""Finds a run's files, and reads them into what the page shows of it."""

from __future__ import annotations

import base64
import bisect
import collections
import contextlib
import functools
import socket
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from sagemaker_rl.config.plan import Score
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.events import EVENTS, FORMAT_VERSION, METRICS
from sagemaker_rl.job.files import read_json_object
from sagemaker_rl.job.log import warn
from sagemaker_rl.report import time_use
from sagemaker_rl.report.curves import Curves, share_of_points
from sagemaker_rl.report.lines import number_in, objects_in
from sagemaker_rl.report.trial_state import state_of

MAX_VIDEO_BYTES = 8 * 2**20
_MOST_MARKS = 300
_MOST_WATCHDOG_LINES = 50
_REWARD = "episode_reward_mean"


@dataclass(frozen=True)
class RunFolder:
    base: Path
    intermediate: Path
    model: Path

    @classmethod
    def at(cls, folder: Path) -> RunFolder:
        """Takes a job's folder, its `output`, or the `intermediate` that SageMaker syncs live."""
        if not folder.is_dir():
            raise UserError(f"There is no folder at {folder}.")
        for intermediate in (folder / "output/intermediate", folder / "intermediate", folder):
            if (intermediate / EVENTS).is_file() or (intermediate / METRICS).is_file():
                resolved = intermediate.resolve()
                base = folder
                if resolved.parts[-2:] == ("output", "intermediate"):
                    base = resolved.parent.parent
                return cls(base, intermediate, base / "model")
        if (folder / "input/config/resourceconfig.json").is_file():
            return cls(folder, folder / "output/intermediate", folder / "model")
        has_runs = any(folder.glob(f"*/output/intermediate/{METRICS}"))
        fix = (
            f"For the runs inside it, give {folder}/*."
            if has_runs
            else "Give the folder that `train --output` had."
        )
        raise UserError(
            f"{folder} is not a run: it has no output/intermediate/{METRICS} or {EVENTS}. {fix}"
        )

    @classmethod
    def all_at(cls, paths: Sequence[Path]) -> list[RunFolder]:
        """A pattern such as `runs/*` also brings what lies beside the runs."""
        runs = {}
        problems = []
        for path in paths:
            try:
                run = cls.at(path)
                runs[run.intermediate.resolve()] = run
            except UserError as problem:
                if not path.exists():
                    raise
                problems.append((path, problem))
        if not runs:
            raise problems[0][1]
        for path, _ in problems:
            if path.is_dir():
                warn(f"{path} is not a run, and is left out.", sys.stderr)
        return list(runs.values())

    @property
    def fingerprint(self) -> list[Any]:
        """Changes when the page would."""
        files = (
            self.intermediate / EVENTS,
            self.intermediate / METRICS,
            self.model / "manifest.json",
        )
        states = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
        return [*states, _latest_video(self), _RunReader(self).outcome()["status"]]

    def read(self) -> dict[str, Any]:
        return _RunReader(self).read()


class _RunReader:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._warnings: list[str] = []
        self._events: dict[Any, list[dict[str, Any]]] = collections.defaultdict(list)
        self._latest: dict[Any, dict[str, Any]] = {}
        """The latest event of each kind since the latest start."""
        self._iterations: dict[tuple[str, int], set[int]] = collections.defaultdict(set)
        """By the kind of event and the trial."""
        self._given_up: set[int] = set()
        for event in objects_in(folder.intermediate / EVENTS, self._warnings):
            kind = str(event.get("event"))
            if kind == "start":
                self._latest = {}
                self._given_up.clear()
                if number_in(event, "format_version") > FORMAT_VERSION:
                    raise UserError(
                        f"{folder.intermediate / EVENTS} is of a newer format. Upgrade "
                        "sagemaker_rl."
                    )
            if kind == "plan" and kind not in self._latest:
                self._events[kind].clear()  # An earlier start may have had other trials.
            self._events[kind].append(event)
            self._latest[kind] = event
            trial = number_in(event, "trial")
            if kind == "watchdog" and event.get("given_up"):
                self._given_up.add(trial)
            self._iterations[kind, trial].add(number_in(event, "training_iteration"))

    def read(self) -> dict[str, Any]:
        starts = sorted({number_in(event, "process_started") for event in self._events["start"]})
        curves: dict[int, Curves] = collections.defaultdict(Curves)
        began: dict[int, float] = {}
        """When training began, by the number of starts before it."""
        ranking = self._ranking()
        for row in objects_in(self._folder.intermediate / METRICS, self._warnings):
            trial_curves = curves[number_in(row, "trial")]
            trial_curves.add(row, share_of_points(len(curves)))
            if ranking:
                trial_curves.note_score(row, ranking)
            moment = number_in(row, "timestamp") - number_in(row, "time_this_iter_s")
            start = bisect.bisect(starts, moment)
            began[start] = min(moment, began.get(start, moment))
        start_up_s = sum(moment - starts[start - 1] for start, moment in began.items() if start)
        saves = [*self._events["checkpoint"], *self._events["published"]]
        saving_s = sum(number_in(event, "seconds") for event in saves)
        trial_seconds = [trial_curves.seconds for trial_curves in curves.values()]
        watchdog_events = self._events["watchdog"][-_MOST_WATCHDOG_LINES:]
        plans = {number_in(event, "trial"): event for event in self._events["plan"]}
        published = self._published()
        if held_back := self._latest.get("held_back"):
            self._warnings.append(str(held_back.get("text")))
        outcome = self.outcome()
        trials = [
            self._trial(index, curves[index], plans.get(index), published, outcome["status"])
            | {"ranking": ranking and vars(ranking)}
            for index in sorted({*curves, *plans})
        ]
        return {
            "path": str(self._folder.base.resolve()),
            **outcome,
            "published": published,
            "test": self._test(),
            "hints": self._troubles(len(plans)),
            "starts": len(starts),
            "watchdog": [str(event.get("text")) for event in watchdog_events],
            "time": time_use.summary(start_up_s, saving_s, trial_seconds),
            "trials": trials,
            "video": self._video(),
            "warnings": self._warnings,
        }

    def outcome(self) -> dict[str, str]:
        if end := self._latest.get("end"):
            reason = end.get("reason") or self._latest.get("trained", {}).get("reason", "")
            if (tested := self._latest.get("tested", {})).get("passed"):
                reason = f"{reason} {tested.get('text')}"
            return {"status": str(end.get("status")), "reason": str(reason)}
        start = self._latest.get("start", {})
        if start.get("host") != socket.gethostname():
            return {
                "status": "unfinished",
                "reason": "No end is recorded. It may be running, or have been killed.",
            }
        with contextlib.suppress(psutil.Error, ValueError):
            process = psutil.Process(int(number_in(start, "pid", -1)))
            # The pid may have gone to another process since.
            is_same = abs(process.create_time() - number_in(start, "process_started")) < 2
            if is_same and process.status() != "zombie":
                return {"status": "running", "reason": ""}
        reason = (
            "Its process is gone and recorded no end, as after SIGKILL. The same command again "
            "resumes."
        )
        return {"status": "killed", "reason": reason}

    def _ranking(self) -> Score | None:
        *_, plan = [{}, *self._events["plan"]]
        settings = _settings_in(plan.get("settings"))
        key, _ = settings.get("rl.training.checkpoint_score_attr", (None, None))
        order, _ = settings.get("rl.training.checkpoint_score_order", (None, None))
        return Score(str(key), order != "min") if key else None

    def _troubles(self, trials: int) -> list[str]:
        """The latest of each kind, with the trials that had it."""
        by_kind: dict[str, dict[int, str]] = collections.defaultdict(dict)
        for event in self._events["trouble"]:
            by_kind[str(event.get("kind"))][number_in(event, "trial")] = str(event.get("text"))
        lines = []
        for texts in by_kind.values():
            *others, last = texts
            prefix = f"Trial {last}: " if trials > 1 else ""
            suffix = f" {len(others):,} other trial(s) had this too." if others else ""
            lines.append(prefix + texts[last] + suffix)
        return lines

    def _published(self) -> dict[str, Any] | None:
        manifest = read_json_object(self._folder.model / "manifest.json")
        event = self._events["published"][-1] if self._events["published"] else {}
        if not manifest and (self._folder.model.is_dir() or not event):
            return None
        source = manifest or event
        if isinstance(source.get("warnings"), list):
            self._warnings += map(str, source["warnings"])
        keys = ("trial", "training_iteration", "timesteps_total", _REWARD)
        published = {key: number_in(source, key, None) for key in keys}
        if event.get("ranked_by"):
            published["ranked_by"] = str(event["ranked_by"])
            published["score"] = number_in(event, "score", None)
        return published

    def _test(self) -> dict[str, Any] | None:
        """How the published model did against the job's requirements."""
        event = self._latest.get("tested", {})
        if number_in(event, "mean_reward", None) is None or "held_back" in self._latest:
            return None
        keys = ("mean_reward", "low", "high", "baseline_reward", "difference")
        figures = {key: number_in(event, key, None) for key in keys}
        passed = event.get("passed") is not False
        return {**figures, "baseline": str(event.get("baseline", "")), "passed": passed}

    def _trial(
        self, index: int, curves: Curves, plan: Any, published: Any, status: str
    ) -> dict[str, Any]:
        checkpoints = sorted(self._iterations["checkpoint", index])
        resumes = sorted(self._iterations["resume", index])
        settings = _settings_in(plan.get("settings") if plan else self._published_settings)
        notices = plan.get("notices") if plan else None
        is_published = published and published["trial"] == index
        return {
            "index": index,
            "curves": curves,
            "reward": number_in(curves.last, _REWARD, None),
            "state": state_of(curves.last, settings, status, index in self._given_up),
            "steps": number_in(curves.last, "timesteps_total"),
            "settings": settings,
            "notices": list(map(str, notices)) if isinstance(notices, list) else [],
            "checkpoints": checkpoints[:: 1 + len(checkpoints) // _MOST_MARKS],
            "resumes": resumes[-_MOST_MARKS:],
            "published": published["training_iteration"] if is_published else None,
        }

    @functools.cached_property
    def _published_settings(self) -> dict[str, Any]:
        """For a script that runs Tune itself, whose trials' plans the job does not see."""
        params = read_json_object(self._folder.model / "params.json")
        settings = {}
        for name, source in _as_dict(params.get("sources")).items():
            value: Any = params
            for key in name.split(".")[1:]:
                value = _as_dict(value).get(key)
            settings[name] = [value, source]
        return settings

    def _video(self) -> dict[str, str] | None:
        if (file := _latest_video(self._folder)) is None:
            return None
        if file.stat().st_size > MAX_VIDEO_BYTES:
            self._warnings.append(
                f"The latest video, {file}, is over {MAX_VIDEO_BYTES // 2**20} MiB, and is left "
                "out."
            )
            return None
        return {"name": file.name, "base64": base64.b64encode(file.read_bytes()).decode()}


def _latest_video(folder: RunFolder) -> Path | None:
    """Their names begin with the time."""
    videos = folder.intermediate.glob("videos/**/*.mp4")
    return max(videos, key=lambda file: file.name, default=None)


def _settings_in(stored: Any) -> dict[str, Any]:
    """By name, each one's value and source."""
    return {
        name: own
        for name, own in _as_dict(stored).items()
        if isinstance(own, list) and len(own) == 2
    }


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
