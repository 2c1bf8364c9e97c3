"""Puts the data, the chart library and our script into one file that asks for nothing else."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import os
import re
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.report.comparison import comparisons
from sagemaker_rl.report.curves import share_of_points
from sagemaker_rl.report.run_folder import RunFolder

NAME = "report.html"
MOST_TRIALS = 200
_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = (
    "uplot/uPlot.iife.min.js",
    "series.js",
    "elements.js",
    "groups.js",
    "zoom.js",
    "charts.js",
    "page.js",
)
_STYLES = ("uplot/uPlot.min.css", "page.css")
_OUR_START = re.compile(
    rb"<!doctype html>.*script-src 'sha256-.*<title>Training report</title>", re.DOTALL
)


def content_of(folders: Sequence[RunFolder]) -> dict[str, Any]:
    runs = [_without_secrets(folder.read()) for folder in folders]
    paths = [run["path"] for run in runs]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    trials = []
    warnings = []
    for number, run in enumerate(runs):
        run["name"] = os.path.relpath(run.pop("path"), shared)
        run_trials = run.pop("trials")
        for trial in run_trials:
            names = []
            if len(runs) > 1 or len(run_trials) == 1:
                names.append(run["name"])
            if len(run_trials) > 1:
                names.append(f"trial {trial['index']}")
            trials.append(trial | {"run": number, "name": ", ".join(names)})
    if len(trials) > MOST_TRIALS:
        warnings.append(
            f"Of {len(trials):,} trials, the {MOST_TRIALS} with the highest final reward are shown."
        )
        trials.sort(key=_highest_reward_first)
        del trials[MOST_TRIALS:]
    by_env = comparisons(trials)
    for trial in trials:
        curves = trial.pop("curves")
        curves.thin(share_of_points(len(trials)))
        trial |= {"columns": curves.columns(), "stride": curves.stride}
    return {"runs": runs, "trials": trials, "warnings": warnings, "comparisons": by_env}


def _highest_reward_first(trial: dict[str, Any]) -> float:
    return math.inf if trial["reward"] is None else -trial["reward"]


def _without_secrets(run: dict[str, Any]) -> dict[str, Any]:
    """The files of an older run may hold some, and a page is made to be passed on."""
    for trial in run["trials"]:
        for name, (value, _) in trial["settings"].items():
            redaction.learn(value, (name,))
    for trial in run["trials"]:
        for name, setting in trial["settings"].items():
            setting[0] = redaction.scrub_data(setting[0], (name,))
        trial["notices"] = list(map(redaction.scrub, trial["notices"]))
    return run | {
        "reason": redaction.scrub(run["reason"]),
        "hints": list(map(redaction.scrub, run["hints"])),
        "watchdog": list(map(redaction.scrub, run["watchdog"])),
    }


def html_of(content: dict[str, Any], is_live: bool = False) -> bytes:
    """Users' text is only ever data here, which the script sets as text.

    The policy lets nothing else run.
    """
    script = "\n".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    style = "\n".join((_ASSETS / name).read_text("utf-8") for name in _STYLES)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src "
        "data:; media-src data:"
    )
    template = string.Template((_ASSETS / "page.html").read_text("utf-8"))
    if is_live:
        policy += "; connect-src 'self'"
    data = json.dumps(content | {"is_live": is_live}, separators=(",", ":"))
    data = data.replace("<", "\\u003c")  # So that no text can close the script element.
    return template.substitute(policy=policy, data=data, script=script, style=style).encode()


def is_someone_elses(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        start = opened.read(2000)
    return bool(start) and not _OUR_START.match(start)


def write(content: dict[str, Any], file: Path) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(html_of(content))
    except OSError as error:
        raise UserError(f"Cannot write the report to {file}: {error.strerror}.") from None


def _hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
