"""What the user sees of training: a progress bar in a terminal, and plain lines in a log."""

from __future__ import annotations

import datetime
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TaskProgressColumn, TextColumn

from sagemaker_rl.algorithms.rllib.results import EVALUATION_PREFIX
from sagemaker_rl.config import stop
from sagemaker_rl.job.log import PROGRESS_LINE_VARIABLE
from sagemaker_rl.training.trials.troubles import Trouble

_BAR_WIDTH = 12
_COUNTERS = ("training_iteration", "timesteps_total", "episodes_total")
_SCORES = ("episode_reward_mean", "episode_reward_max", "episode_reward_min", "episode_len_mean")
_OTHERS = (
    "evaluation_return_mean",
    "evaluation_length_mean",
    "num_steps_trained",
    "policy_loss",
    "vf_loss",
    "qf_loss",
    "entropy",
    "time_total_s",
    "steps_per_s",
)


def log_line(row: Mapping[str, Any], with_trial: bool) -> str:
    """One iteration's results as a line of the log.

    SageMaker's regular expressions are not anchored, so no other label may end in a standard one.
    """
    fields = [f"trial {row['trial']}"] if with_trial else []
    fields += [_field(key, row[key]) for key in _COUNTERS]
    scores = [_field(key, row[key]) for key in _SCORES if row[key] is not None]
    fields += scores or [_without_reward(row)]
    fields += [_field(key, row[key]) for key in _OTHERS if row.get(key) is not None]
    if row.get("total_loss") is not None and not {"policy_loss", "qf_loss"} & set(row):
        fields.append(_field("total_loss", row["total_loss"]))
    for policy, value in row["policy_returns"].items():
        fields.append(_field(f"policy_return_mean[{policy}]", value))
    for name, value in row.get("rollouts", {}).items():
        if value:
            fields.append(_field(f"rollouts[{name}]", value))
    for name, value in row.get(stop.ESTIMATES, {}).items():
        fields.append(_field(f"{stop.ESTIMATES}[{name}]", value))
    for name, value in row.items():
        if name.startswith(EVALUATION_PREFIX) and value is not None:
            fields.append(_field(f"evaluation[{name.removeprefix(EVALUATION_PREFIX)}]", value))
    for name, value in row["custom_metrics"].items():
        clashes = name.endswith((*_COUNTERS, *_SCORES, *_OTHERS))
        fields.append(_field(f"custom[{name}]" if clashes else name, value))
    return ", ".join(fields)


def trouble_line(trial: int, trouble: Trouble, with_trial: bool) -> str:
    return f"Hint for trial {trial}: {trouble.text}" if with_trial else f"Hint: {trouble.text}"


def _without_reward(row: Mapping[str, Any]) -> str:
    """Training from logged data has none, and says how often it has been through the data."""
    if "epochs" in row:
        return _field("epochs", round(row["epochs"], 2))
    return "no episode has ended yet"


def _field(label: str, value: float) -> str:
    label = re.sub(r"\s", "_", label)
    if not isinstance(value, int):
        value = float(f"{value:.7g}")
    return f"{label}: {value}"


class Display:
    def __init__(
        self,
        limits: Mapping[str, float],
        trials: int,
        more_lines: Callable[[Mapping[str, Any]], list[str]] = lambda _: [],
    ) -> None:
        self._more_lines = more_lines
        self._limits = limits
        self._is_sweep = trials > 1
        self._tasks: dict[int, TaskID] = {}
        self._bar: Progress | None = None
        if sys.stdout.isatty():
            text = TextColumn("{task.description}", markup=False)
            self._bar = Progress(
                SpinnerColumn(),
                BarColumn(bar_width=_BAR_WIDTH),
                TaskProgressColumn(),
                text,
                console=Console(),
            )

    def __enter__(self) -> Display:
        if self._bar:
            self._bar.start()
            self._waiting = self._bar.add_task("starting", total=None)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def show_trouble(self, trial: int, trouble: Trouble) -> None:
        print(trouble_line(trial, trouble, self._is_sweep), flush=True)

    def show(self, row: Mapping[str, Any]) -> None:
        if self._bar:
            self._move_bar(self._bar, row)
        elif os.environ.get(PROGRESS_LINE_VARIABLE):
            text, spent = self._summary(row)
            if spent is not None:
                filled = round(_BAR_WIDTH * min(spent, 1))
                text = f"[{'#' * filled:<{_BAR_WIDTH}}] {min(spent, 1):4.0%}  {text}"
            print(f"\r{text}", flush=True)
        else:
            print(log_line(row, self._is_sweep), *self._more_lines(row), sep="\n", flush=True)

    def _move_bar(self, bar: Progress, row: Mapping[str, Any]) -> None:
        if row["trial"] not in self._tasks:
            self._tasks[row["trial"]] = (
                bar.add_task("", total=None) if self._tasks else self._waiting
            )
        text, spent = self._summary(row)
        total = None if spent is None else 1.0
        bar.update(self._tasks[row["trial"]], description=text, completed=spent or 0, total=total)

    def _summary(self, row: Mapping[str, Any]) -> tuple[str, float | None]:
        """The text, and the share of the work that is done if that is known."""
        spent = stop.fraction_done(self._limits, row)
        reward = row["episode_reward_mean"]
        goal = self._limits.get("episode_reward_mean")
        parts = [f"trial {row['trial']}"] if self._is_sweep else []
        if reward is None:
            parts.append(_without_reward(row))
        elif goal:
            parts.append(f"reward {reward:,.1f} of {goal:g}")
        else:
            parts.append(f"reward {reward:,.1f}")
        parts += [f"{row['timesteps_total']:,} steps", f"{row['steps_per_s']:,.0f}/s"]
        if stop.reached(self._limits, row):
            spent = 1.0
        elif spent:
            left = datetime.timedelta(seconds=round(row["time_total_s"] * (1 - spent) / spent))
            may_end_sooner = set(self._limits) - set(stop.BUDGET_KEYS)
            parts.append(f"at most {left} left" if may_end_sooner else f"{left} left")
        elif goal and goal > 0 and reward is not None:
            spent = max(0.0, reward / goal)
        return "  ".join(parts), spent
