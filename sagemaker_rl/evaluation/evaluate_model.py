"""Loads the model, and makes the env that it was trained in, or the one that the user names."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.config.decoding import decode
from sagemaker_rl.config.hyperparameters import is_setting
from sagemaker_rl.envs import luck
from sagemaker_rl.errors import UserError, suggestion
from sagemaker_rl.evaluation import parallel
from sagemaker_rl.evaluation.baseline import BaselineChoice, find_baseline
from sagemaker_rl.evaluation.env_choice import EnvChoice, choose_env
from sagemaker_rl.evaluation.episodes import Episode, Series
from sagemaker_rl.evaluation.exploring_policy import Exploring
from sagemaker_rl.evaluation.interruption import Interrupted
from sagemaker_rl.evaluation.lineup import Lineup
from sagemaker_rl.evaluation.progress import Progress
from sagemaker_rl.evaluation.results import Comparison, Evaluation, evaluation_of
from sagemaker_rl.job.files import why_not_writable
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.secrecy.syntax import HIDDEN
from sagemaker_rl.model.loading import opened_model
from sagemaker_rl.model.manifest import PARAMS


def evaluate(
    model: str | os.PathLike[str],
    *,
    episodes: int = 10,
    seed: int | None = None,
    env: Any = None,
    env_config: Mapping[str, Any] | None = None,
    script: str | os.PathLike[str] | None = None,
    horizon: int | None = None,
    video_dir: str | os.PathLike[str] | None = None,
    on_episode: Callable[[float, int], None] | None = None,
    record: str | os.PathLike[str] | None = None,
    sample: bool = False,
    epsilon: float = 0.0,
    baseline: BaselineChoice | None = None,
    info: Sequence[str] = (),
    workers: int | None = 1,
    show_progress: bool = False,
    wrappers_applied: bool = False,
) -> Evaluation:
    """Plays `episodes` with the model's deterministic actions.

    The same `seed` gives the same result.

    The env is the one that the manifest names. `env` (an id, `module:factory`, a class or a
    function) or the training `script` supplies another. `env_config` adds to the one that training
    used. `on_episode` gets each episode's reward and length. `record` is a folder for the steps, as
    Parquet. `sample` draws actions from the policy's distribution, and `epsilon` is the share of
    steps that take a random one.

    `baseline` plays the same episodes for comparison. It is `"random"`, a function from an
    observation to an action, its name as `module:function`, or a model. `info` names entries of the
    env's `info` to report. `workers` is the number of processes that play. With None, Gymnasium's
    own envs get one for each CPU if that pays. `wrappers_applied` confirms that `env` does the work
    of training's wrappers that it lacks.

    Ctrl-C raises a `KeyboardInterrupt` whose `evaluation` has the finished episodes, or is None.
    """
    if episodes < 1 or (seed or 0) < 0:
        raise UserError("The number of episodes must be 1 or more, and the seed 0 or more.")
    if not 0 <= epsilon <= 1:
        raise UserError(f"The epsilon must be from 0 to 1, not {epsilon}.")
    _check_outputs(record, video_dir, workers)
    with opened_model(model) as (folder, loaded):
        hyperparameters = _hyperparameters_in(folder) if script else None
    for caution in loaded.cautions(wrappers_applied=True):  # The env is checked for them.
        warn(caution, sys.stderr)
    setup = loaded.manifest.env_setup
    choice = EnvChoice(
        env, env_config, script, hyperparameters=hyperparameters, wrappers_applied=wrappers_applied
    )
    chosen = choose_env(
        loaded.manifest.env, replace(setup, horizon=horizon or setup.horizon), choice
    )
    rival = None if baseline is None else find_baseline(baseline)
    # An env of the user's may hold a port or a licence, or go on through its data at each reset.
    if workers is None and (chosen.creator.custom or record or video_dir):
        workers = 1
    series = Series(
        chosen.make,
        Lineup(loaded, choice.loaded_script, Exploring(sample, epsilon)),
        secrets.randbits(31) if seed is None else seed,
        [info] if isinstance(info, str) else info,
    )
    progress = Progress(episodes * (2 if rival else 1), has_baseline=bool(rival))

    def play(
        own: Series, played: list[Episode], report: Callable[[float, int], None] | None
    ) -> None:
        with contextlib.closing(parallel.play(own, episodes, workers)) as results:
            for episode in results:
                played.append(episode)
                if report:
                    report(episode.reward, episode.length)
                if show_progress:
                    progress.count_episode()

    def summed_up() -> Evaluation:
        paired = played[: len(rivals)]
        comparison = Comparison.of(rival.name, paired, rivals) if rival and rivals else None
        return evaluation_of(series.seed, played, comparison)

    recorded = replace(
        series,
        video_dir=Path(video_dir) if video_dir else None,
        record_dir=None if record is None else Path(record),
    )
    of_rival = replace(series, lineup=rival.in_place_of(series.lineup)) if rival else None
    played: list[Episode] = []
    rivals: list[Episode] = []
    try:
        with luck.kept():
            if of_rival:  # It is the likelier to fail, so it is tried before the long wait.
                list(parallel.play(of_rival, 1, 1))
            play(recorded, played, on_episode)
            if of_rival:
                play(of_rival, rivals, None)
    except KeyboardInterrupt:
        raise Interrupted(replace(summed_up(), is_interrupted=True) if played else None) from None
    evaluation = summed_up()
    for key in (key for key, summary in evaluation.info.items() if summary is None):
        seen = set().union(*(episode.infos.other_keys for episode in played))
        hint = suggestion(key, seen) if seen else "It was always empty."
        warn(f"the env's `info` never had '{key}'. {hint}", sys.stderr)
    return evaluation


def _hyperparameters_in(folder: Path) -> dict[str, Any]:
    """A secret is not stored, and the script's default in its place might make another env."""
    file = folder / PARAMS
    stored = json.loads(file.read_bytes()).get("hyperparameters", {}) if file.exists() else {}
    for name in [name for name, value in stored.items() if HIDDEN in json.dumps(value)]:
        variable = f"SM_HP_{name.upper()}"
        # A setting is no input of the script's, and `env_config` is checked by itself.
        if variable not in os.environ and not is_setting(name):
            raise UserError(
                f"The script had the secret hyperparameter {name}, which the model does not "
                f"store. Give it in the variable {variable}. If the env does not depend on it, "
                "set that to nothing."
            )
        del stored[name]
        if text := os.environ.get(variable):
            stored[name] = decode(text)
    redaction.learn(stored)
    return dict(stored)


def _check_outputs(
    record: str | os.PathLike[str] | None,
    video_dir: str | os.PathLike[str] | None,
    workers: int | None,
) -> None:
    if workers is not None and workers < 1:
        raise UserError(f"The number of workers must be 1 or more, not {workers}.")
    for folder in filter(None, (record, video_dir)):
        if (workers or 1) > 1:
            raise UserError("Steps and videos are recorded by one process. Leave --workers out.")
        if reason := why_not_writable(Path(folder)):
            raise UserError(
                f"Cannot record to {folder}: {reason}. Name a folder that can be written."
            )
