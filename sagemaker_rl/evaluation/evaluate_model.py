"""Loads the model, and makes the env that it was trained in, or the one that the user names."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.env_choice import EnvChoice, make_env
from sagemaker_rl.evaluation.episodes import Evaluation, play, seed_globally
from sagemaker_rl.evaluation.exploring_policy import Exploring
from sagemaker_rl.evaluation.lineup import Lineup
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.job.files import why_not_writable
from sagemaker_rl.model.loading import load_model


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
) -> Evaluation:
    """Plays `episodes` with the model's deterministic actions.

    The same `seed` gives the same result.

    The env is the one that the manifest names. `env` (an id, `module:factory`, a class or a
    function) or the training `script` supplies another. `env_config` adds to the one that training
    used. `on_episode` gets each episode's reward and length. `record` is a folder for the steps, as
    Parquet. `sample` draws actions from the policy's distribution, and `epsilon` is the share of
    steps that take a random one.
    """
    if episodes < 1 or (seed or 0) < 0:
        raise UserError("The number of episodes must be 1 or more, and the seed 0 or more.")
    if not 0 <= epsilon <= 1:
        raise UserError(f"The epsilon must be from 0 to 1, not {epsilon}.")
    for folder in filter(None, (record, video_dir)):
        if reason := why_not_writable(Path(folder)):
            raise UserError(
                f"Cannot record to {folder}: {reason}. Name a folder that can be written."
            )
    loaded = load_model(model)
    seed = secrets.randbits(31) if seed is None else seed
    seed_globally(seed)
    name = loaded.manifest.env
    setup = loaded.manifest.env_setup
    setup = replace(setup, horizon=horizon or setup.horizon)
    choice = EnvChoice(env, env_config, script)
    adapter = make_env(name, setup, choice)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(adapter.close)
        recorder = None
        if record is not None:
            if adapter.is_multi_agent:
                raise UserError(
                    "Only an env with a single agent can be recorded. Leave --record out."
                )
            entry = loaded.graph(None).entry
            recorder = Recorder(Path(record), entry.observation_space, entry.action_space)
            cleanup.callback(recorder.close)
        video = Path(video_dir) if video_dir else None
        lineup = Lineup(loaded, adapter, choice.loaded_script, Exploring(sample, epsilon))
        return play(lineup, adapter, episodes, seed, video, on_episode, recorder)
