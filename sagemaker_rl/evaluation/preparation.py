"""Loads the model, and makes the env that it was trained in, or the one that the user names."""

from __future__ import annotations

import os
import secrets
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sagemaker_rl.envs.creators import EnvConfig, EnvCreator, find_creator
from sagemaker_rl.envs.multi_agent import simulator_for
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.episodes import Evaluation, play, seed_globally
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.manifest import Manifest

_HOW = "Give the training script with --script, or the env with --env MODULE:FACTORY."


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
    creator, config = _find_env(loaded.manifest, env, script)
    config = EnvConfig({**config, **(env_config or {})})
    if creator.notice:
        print(creator.notice, file=sys.stderr)
    if missing := [key for key in loaded.manifest.env_setup.omitted_config_keys if key not in config]:
        _warn(f"the model does not store the env_config entries {missing}. Give them with --env-config or --script.")
    simulator = simulator_for(creator.make(config), horizon or loaded.manifest.env_setup.horizon)
    try:
        return play(loaded, simulator, episodes, seed, Path(video_dir) if video_dir else None, on_episode)
    finally:
        simulator.close()


def _find_env(manifest: Manifest, env: Any, script: Any) -> tuple[EnvCreator, Mapping[str, Any]]:
    stored = manifest.env_setup.config
    if script is not None:
        from sagemaker_rl.script_env import env_from_script

        creator, script_config = env_from_script(Path(script), env or manifest.env)
        return creator, {**script_config, **stored}
    if env is None and manifest.env_setup.custom:
        # A name from the manifest is never imported: a model is data, and must not choose code to run.
        if not _is_plain_id(manifest.env):
            raise UserError(f"Training used a custom env creator for '{manifest.env}', and no script is given. {_HOW}")
        _warn(
            f"training used a custom env creator for '{manifest.env}', so the plain env may score differently. {_HOW}"
        )
    elif env is None and not _is_plain_id(manifest.env):
        raise UserError(f"The model's env '{manifest.env}' is not known here. {_HOW}")
    creator = find_creator(env or manifest.env)
    # A custom creator's settings mean nothing to a plain env, nor one plain env's to another.
    applies = creator.custom or (not manifest.env_setup.custom and creator.name == manifest.env)
    return creator, stored if applies else {}


def _is_plain_id(name: str) -> bool:
    if ":" in name or "." in name:
        return False
    try:
        find_creator(name)
    except UserError as error:
        if "Unknown env" not in str(error):
            raise
        return False
    return True


def _warn(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr, flush=True)
