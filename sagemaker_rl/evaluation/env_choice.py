"""Makes the env that training used, or the one that the user names in its place."""

from __future__ import annotations

import copy
import inspect
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sagemaker_rl.envs import normalisers, wrappers
from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.envs.creators import EnvConfig, EnvCreator, find_creator
from sagemaker_rl.envs.held_wrappers import HOLDABLE
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.envs.preprocess import Steps
from sagemaker_rl.envs.wrappers import Wrapper, require_wrappers
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import user_module
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy import redaction, references
from sagemaker_rl.model.manifest import IN_GRAPH, EnvSetup

if TYPE_CHECKING:
    from sagemaker_rl.evaluation.training_script import TrainingScript

_HOW_TO_GIVE_ENV = (
    "Give the env with --env MODULE:FACTORY, or a training script that registers it with --script."
)
_OWN_CREDENTIALS = re.compile(
    r"AWS_\w*(KEY|TOKEN)\w*|RAY_AUTH_TOKEN|SAGEMAKER_RL_\w+|SM_(HP|USER_ARGS|TRAINING_ENV)\w*"
)


@dataclass(frozen=True)
class EnvChoice:
    env: Any = None
    config: Mapping[str, Any] | None = None
    """Adds to the `env_config` that training used."""
    script: str | os.PathLike[str] | None = None
    script_arguments: Sequence[str] = ()
    worker_index: int = 0
    hyperparameters: Mapping[str, Any] | None = None
    """Those of the job that trained the model, which the script gets as it did then."""
    wrappers_applied: bool = False

    @cached_property
    def loaded_script(self) -> TrainingScript | None:
        if self.script is None:
            return None
        from sagemaker_rl.evaluation.training_script import TrainingScript

        return TrainingScript(Path(self.script), self.script_arguments, self.hyperparameters)


@dataclass(frozen=True)
class ChosenEnv:
    creator: EnvCreator
    config: EnvConfig
    horizon: int | None
    expected_wrappers: Sequence[str] = ()
    unmade_wrappers: Sequence[str] = ()
    """Those of `env_wrappers` that only the script could make."""

    def make(self) -> EnvAdapter:
        adapter = self.creator.make_adapter(copy.copy(self.config), self.horizon)
        present = wrappers.names_in(adapter.env)
        try:
            require_wrappers([name for name in self.expected_wrappers if name not in present])
        except UserError:
            adapter.close()
            raise
        if absent := [name for name in self.unmade_wrappers if name not in present]:
            print(
                f"The env is played as it is given, and training's {', '.join(absent)} is not "
                "added. --script would add it.",
                file=sys.stderr,
            )
        if normalisers.OBSERVATIONS in present:
            warn(
                f"the env has {normalisers.OBSERVATIONS}, whose statistics start afresh here and "
                "are no part of the model. Use `observation_filter` in its place.",
                sys.stderr,
            )
        return adapter


def choose_env(
    name: str, setup: EnvSetup, choice: EnvChoice, preprocesses: bool = False
) -> ChosenEnv:
    """`name` and `setup` say how training made its env.

    A rollout worker `preprocesses`, and keeps every wrapper, since only a published graph holds
    those steps.
    """
    redaction.learn(choice.config)
    creator, from_script, applies = _find_env(name, setup, choice)
    stored = setup.config if applies else {}
    config = EnvConfig({**from_script, **stored, **(choice.config or {})})
    # A script may copy one of the model's hyperparameters into its `env_config`.
    of_script = references.names_in(from_script) - references.names_in(choice.hyperparameters)
    named_by_user = of_script | references.names_in(choice.config)
    _announce_variables(references.names_in(config) - named_by_user)
    config.worker_index = choice.worker_index
    if creator.notice:
        print(creator.notice, file=sys.stderr)
    if applies:
        _require_entries(
            [key for key in setup.omitted_config_keys if key not in config], choice.env
        )
    elif setup.config or setup.omitted_config_keys:
        print(
            f"Training's env_config is not for {creator.name}, so it is left out.", file=sys.stderr
        )
    needed = [own for own in setup.wrappers if preprocesses or not own.get(IN_GRAPH)]
    made = _wrappers(setup, needed, choice)
    preparation = Preparation(
        wrappers=made,
        removes_normalisers=bool(setup.removed_wrappers),
        mask_source=setup.mask_source,
        preprocess=Steps(**setup.preprocess) if setup.preprocess and preprocesses else None,
        skips_present_wrappers=choice.env is not None,
        unwraps=() if preprocesses else setup.held_wrappers,
    )
    expected = [] if choice.wrappers_applied else list(setup.expected_wrappers)
    unmade = [own["name"] for own in needed if own["name"] not in {each.name for each in made}]
    if preprocesses:
        expected += [name for name in unmade if name in setup.held_wrappers and name in HOLDABLE]
    creator = replace(creator, preparation=preparation)
    return ChosenEnv(creator, config, setup.horizon, expected, unmade)


def _require_entries(keys: Sequence[str], env: Any) -> None:
    """The env's defaults would be another problem. A factory may have training's built in."""
    if keys and isinstance(env, str) and ":" in env:
        module, _, attribute = env.partition(":")
        env = getattr(user_module.import_users(module), attribute, None)
    if keys and callable(env) and not inspect.signature(env).parameters:
        return
    if missing := [key for key in keys if key not in getattr(env, "keywords", ())]:
        raise UserError(
            f"Training's env_config had {', '.join(f'`{key}`' for key in missing)}, which the "
            "model does not store: it holds no secret, and only what JSON can. Give that with "
            "--env-config (`env_config` in Python) or --script, or give --env a factory that "
            "takes no argument."
        )


def _wrappers(
    setup: EnvSetup, needed: Sequence[Mapping[str, Any]], choice: EnvChoice
) -> list[Wrapper]:
    """A name in the model never chooses code to import. The user's own come from the script."""
    script = choice.loaded_script
    of_script = wrappers.from_setting(script.env_wrappers) if script and needed else []
    made = []
    for stored in setup.wrappers:
        name = stored["name"]
        if own := next((own for own in of_script if own.name == name), None):
            of_script.remove(own)
        if stored not in needed:
            continue
        if wrapper := Wrapper.from_stored(stored) or own:
            made.append(wrapper)
        elif choice.env is None:
            raise UserError(
                f"Training's `env_wrappers` has {name}, which the model cannot store. Give a "
                "script that sets it with --script, or the wrapped env with --env MODULE:FACTORY."
            )
    return made


def _announce_variables(names: set[str]) -> None:
    """These are named only by a model or a policy store, which may be someone else's."""
    if refused := sorted(filter(_OWN_CREDENTIALS.fullmatch, names)):
        raise UserError(
            f"The stored env_config names the environment variable {refused[0]}, which holds "
            "credentials of your own. If the env should have them, give that entry yourself with "
            "--env-config."
        )
    if names:
        print(
            f"The stored env_config reads these environment variables: {', '.join(sorted(names))}.",
            file=sys.stderr,
        )


def _find_env(
    name: str, setup: EnvSetup, choice: EnvChoice
) -> tuple[EnvCreator, Mapping[str, Any], bool]:
    """The creator, the script's `env_config`, and whether the stored one applies."""
    if not name and choice.env is None:
        raise UserError(
            "The model was trained from logged data, and names no env. Name one with --env."
        )
    if script := choice.loaded_script:
        return script.creator_of(choice.env or name), script.env_config, True
    # Training's name for its env is never imported: it is data, and must not choose code to run.
    if choice.env is None and not _is_plain_id(name):
        if setup.custom:
            is_importable = re.fullmatch(r"[\w.]+:[\w.]+", name)
            hint = f" If that is your own code, add `--env {name}`." if is_importable else ""
            raise UserError(
                f"Training used a custom env creator for '{name}', and no script is given. "
                f"{_HOW_TO_GIVE_ENV}{hint}"
            )
        raise UserError(f"The model's env '{name}' is not known here. {_HOW_TO_GIVE_ENV}")
    if choice.env is None and setup.custom:
        raise UserError(
            f"Training used a custom env creator for '{name}', which may differ from the plain "
            f"env. {_HOW_TO_GIVE_ENV} To play the plain one, give `--env {name}`."
        )
    creator = find_creator(choice.env or name)
    # A custom creator's settings mean nothing to a plain env, nor one plain env's to another.
    return creator, {}, creator.custom or (not setup.custom and creator.name == name)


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
