"""Loads the model, and makes the env that it was trained in, or the one that the user names."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.env_choice import EnvChoice, make_env
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.episodes import Evaluation, play, seed_globally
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
) -> Evaluation:
    """Plays `episodes` with the model's deterministic actions. The same `seed` gives the same result.

    The env is the one that the manifest names. `env` (an id, `module:factory`, a class or a function) or the
    training `script` supplies another. `env_config` adds to the one that training used.
    `on_episode` gets each episode's reward and length.
    """
    if episodes < 1 or (seed or 0) < 0:
        raise UserError("The number of episodes must be 1 or more, and the seed 0 or more.")
    loaded = load_model(model)
    seed = secrets.randbits(31) if seed is None else seed
    seed_globally(seed)
    name, setup = loaded.manifest.env, loaded.manifest.env_setup
    simulator = make_env(name, replace(setup, horizon=horizon or setup.horizon), EnvChoice(env, env_config, script))
    try:
        return play(loaded, simulator, episodes, seed, Path(video_dir) if video_dir else None, on_episode)
    finally:
        simulator.close()
