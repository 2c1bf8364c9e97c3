"""Runs each public 2019 script under a folder unchanged, and prints a table of how they ended.

    python benchmarks/old_scripts.py FOLDER [PART_OF_A_NAME ...]

Only hyperparameters shorten a script. Presets of Coach itself get a launcher of three lines.
With GOLDEN=1, a preset trains for the episodes of its own golden test, and must reach its bar.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from reporting import COMMAND

from sagemaker_rl.job import host_limits

TIMEOUT_S = 1800
IS_GOLDEN = bool(os.environ.get("GOLDEN"))
_TRAINS = re.compile(r"\.train_main\(|\.launch\(|mpi_run\(|Trainer\(|tune\.run\(|run_experiments\(")
_TOOLKIT_FOLDERS = {"common", "sagemaker_rl", "tests"}
_SHORT: dict[str, object] = {"rl.training.stop.training_iteration": 2}
_SHORT_RLLIB: dict[str, object] = {
    "rl.training.config.train_batch_size": 512,
    "rl.training.config.sgd_minibatch_size": 128,
    "rl.training.config.timesteps_per_iteration": 512,
    "rl.training.config.learning_starts": 256,
}
_AS_IN_THE_NOTEBOOK: dict[str, dict[str, object]] = {
    "train_bin_packing.py": {
        "bag_capacity": 9,
        "item_sizes": "[2, 3]",
        "item_probabilities": "[0.8, 0.2]",
        "time_horizon": 100,
    },
    "train_stable_baselines.py": {"RLSTABLEBASELINES_PRESET": "preset-half-cheetah.py"},
    "train_gameserver_ppo.py": {"time_total_s": 5000},
}
_LAUNCHER = """from sagemaker_rl.coach_launcher import SageMakerCoachPresetLauncher

SageMakerCoachPresetLauncher.train_main()
"""


@dataclass
class Case:
    name: str
    script: Path | None
    hyperparameters: dict[str, object]
    preset: Path | None = None
    evaluators: list[Path] = field(default_factory=list)


def cases_in(folder: Path) -> Iterator[Case]:
    for script in sorted(folder.rglob("*.py")):
        name = script.relative_to(folder)
        text = script.read_text(errors="replace")
        if script.parent.parts[-2:] == ("rl_coach", "presets"):
            if re.search("GymVectorEnvironment\\(level=(.[A-Z]|Single)", text):
                level = {"level": "inverted_pendulum"} if "SingleLevel" in text else {}
                yield Case(str(name), None, {"RLCOACH_PRESET": script.stem, **level}, script)
        elif (
            _TRAINS.search(text)
            and _is_entry_point(script)
            and not {*name.parts} & {*_TOOLKIT_FOLDERS, "rl_coach"}
        ):
            yield from _cases_of(script, str(name), "CoachPresetLauncher" in text)


def _is_entry_point(script: Path) -> bool:
    """Not an evaluator, nor a module that another file imports."""
    siblings = (own.read_text(errors="replace") for own in script.parent.glob("*.py"))
    is_imported = any(f"from {script.stem} import" in text for text in siblings)
    return not is_imported and not script.name.startswith("eval")


def _cases_of(script: Path, name: str, is_coach: bool) -> Iterator[Case]:
    evaluators = sorted(script.parent.glob("evaluate[-_]*.py"))
    evaluators = [own for own in evaluators if "checkpoint" in own.read_text()]
    if not is_coach:
        own = _AS_IN_THE_NOTEBOOK.get(script.name, {})
        yield Case(name, script, _SHORT_RLLIB | own, None, evaluators)
    for preset in sorted(script.parent.glob("preset*.py")) if is_coach else ():
        yield Case(
            f"{name} {preset.stem}", script, {"RLCOACH_PRESET": preset.stem}, preset, evaluators
        )


def run(script: Path, output: Path, hyperparameters: dict[str, object], *more: str) -> str:
    """Returns why it failed, or nothing."""
    settings = [f"--set={name}={value}" for name, value in hyperparameters.items()]
    command = [COMMAND, "train", script, "--output", output, *settings, *more]
    variables = os.environ | {"OMP_NUM_THREADS": "1", "SDL_VIDEODRIVER": "dummy"}
    log = output.with_suffix(".log")
    with log.open("w") as file:
        done = subprocess.run(
            command, stdout=file, stderr=file, env=variables, cwd=output.parent, timeout=TIMEOUT_S
        )
    causes = re.findall(r"The job failed\. (.*)", log.read_text(errors="replace"))
    return (causes or [f"exit code {done.returncode}"])[0][:150] if done.returncode else ""


def outcome_of(case: Case, folder: Path) -> str:
    folder.mkdir()
    script = case.script
    if script is None and case.preset:
        shutil.copy(case.preset, folder)
        (script := folder / "train.py").write_text(_LAUNCHER)
    assert script
    golden = _golden_test(case.preset) if IS_GOLDEN and case.preset else None
    limits = golden[1] if golden else _SHORT
    settings = {**limits, **case.hyperparameters, "rl.launcher.saved_model": False}
    job = folder / "job"
    failure = run(script, job, settings)
    for iterations in (8, 64):  # Two may end within the heat-up.
        if failure.startswith("The model is untrained"):
            failure = run(script, job, settings | dict.fromkeys(_SHORT, iterations))
    if failure:
        return f"fails: {failure}"
    if not (job / "model/manifest.json").exists():
        return "fails: no model"
    if golden:
        return _against(golden[0], job)
    for evaluator in case.evaluators:
        if failure := _evaluated(evaluator, case, job):
            return f"publishes, but {evaluator.name} fails: {failure}"
    return "publishes and evaluates" if case.evaluators else "publishes"


def _evaluated(evaluator: Path, case: Case, job: Path) -> str:
    output = job.with_name(evaluator.stem)
    if case.preset:
        given = {**case.hyperparameters, "evaluate_steps": 100}
        return run(evaluator, output, given, f"--channel=checkpoint={job}/output/data/checkpoint")
    algorithm = json.loads((job / "model/manifest.json").read_text())["algorithm"]
    given = {"algorithm": algorithm, "evaluate_episodes": 1}
    return run(evaluator, output, given, f"--channel=model={job}/model")


def _golden_test(preset: Path) -> tuple[float, dict[str, object]] | None:
    """Coach counts the episodes of each worker, and a batch preset's epochs."""
    text = preset.read_text()
    values = dict(re.findall(r"preset_validation_params\.(\w+) = (-?\d+)", text))
    if "min_reward_threshold" not in values:
        return None
    bar = float(values["min_reward_threshold"])
    workers = int(values.get("num_workers", 1))
    unit = "epochs" if "BatchRLGraphManager" in text else "episodes_total"
    return bar, {
        f"rl.training.stop.{unit}": workers * int(values["max_episodes_to_achieve_reward"]),
        "rl.training.stop.evaluation_return_mean": bar,
        "rl.training.config.evaluation_duration": 10,
        "rl.training.config.seed": os.environ.get("SEED", "0"),
        "num_workers": workers,
    }


def _against(bar: float, job: Path) -> str:
    last = json.loads((job / "model/checkpoint/checkpoint.json").read_text())["metrics"]
    score = last.get("evaluation_return_mean") or float("-inf")
    spent = (
        f"{last['epochs']:.0f} epochs" if "epochs" in last else f"{last['episodes_total']} episodes"
    )
    return f"{'meets' if score >= bar else 'misses'} {bar:g}: {score:.1f} after {spent}"


def main(folder: Path, wanted: list[str]) -> None:
    cases = [own for own in cases_in(folder) if not wanted or any(p in own.name for p in wanted)]
    scratch = Path(tempfile.mkdtemp(prefix="old-scripts-"))
    print(
        f"The logs are in {scratch}.\n\n| Number | Script | Outcome | Seconds |\n|---|---|---|---|"
    )

    def row(number: int, case: Case) -> tuple[str, str]:
        started = time.monotonic()
        outcome = outcome_of(case, scratch / str(number))
        return outcome, f"| {number} | {case.name} | {outcome} | {time.monotonic() - started:.0f} |"

    good = 0
    with ThreadPoolExecutor(host_limits.cpu_count()) as pool:
        for outcome, line in pool.map(row, range(len(cases)), cases):
            good += outcome.startswith(("publishes", "meets")) and "fails" not in outcome
            print(line, flush=True)
    print(f"\n{good} of {len(cases)} succeed.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
