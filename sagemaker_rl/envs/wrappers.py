"""The wrappers that `env_wrappers` names."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.envs.atari import AtariFrames
from sagemaker_rl.envs.gym_spaces import class_names
from sagemaker_rl.errors import SettingError, UserError, suggestion
from sagemaker_rl.job import diagnosis, user_module
from sagemaker_rl.job.secrecy import references

_KEY = "env_wrappers"
_WRITE_OR_SHOW = ("RecordVideo", "HumanRendering")
OBSERVATION, ACTION = "observation", "action"
_LEAVE_BOTH_ALONE = (
    *_WRITE_OR_SHOW,
    *("TimeLimit", "Autoreset", "PassiveEnvChecker", "OrderEnforcing", "RecordEpisodeStatistics"),
    *("RenderCollection", "AddWhiteNoise", "ObstructView", "DictInfoToList"),
)
_BOUNDS = ("min_action", "max_action", "min_obs", "max_obs")


@dataclass(frozen=True)
class Wrapper:
    name: str
    arguments: Mapping[str, Any]
    factory: Callable[..., Any] | None = None
    """None for one of Gymnasium's or ours, which its name is enough to find."""

    @classmethod
    def from_setting(cls, entry: Any) -> Wrapper:
        """Takes a wrapper or its name, alone or as the only key of a dictionary of arguments."""
        given, arguments = next(iter(entry.items())) if isinstance(entry, Mapping) else (entry, {})
        if isinstance(given, str):
            given = _named(given)
        name = getattr(getattr(given, "func", given), "__name__", type(given).__name__)
        is_stock = given is _stock(name, False) or given is _stock(name, True)
        return cls(name, arguments, None if is_stock else given)

    @classmethod
    def from_stored(cls, entry: Mapping[str, Any]) -> Wrapper | None:
        """None unless a model's word is enough to make it."""
        wrapper = cls(entry["name"], entry.get("arguments", {}))
        is_whole = "arguments" in entry and not references.names_in(entry)
        return wrapper if is_whole and wrapper.is_harmless else None

    @property
    def is_harmless(self) -> bool:
        """Whether a model, which is only data, may ask for it."""
        return self.factory is None and self.name not in _WRITE_OR_SHOW

    @property
    def sides(self) -> set[str]:
        """Which of observations and actions it may read or change."""
        kind = self.name
        if self.factory is not None:
            # These base classes show a subclass only one thing, unless it has a step of its own.
            step = getattr(getattr(self.factory, "func", self.factory), "step", None)
            is_inherited = getattr(step, "__module__", None) == gymnasium.Wrapper.__module__
            kind = step.__qualname__.removesuffix("Wrapper.step") if step and is_inherited else ""
        if kind in _LEAVE_BOTH_ALONE or kind.endswith("Reward"):
            return set()
        both = {OBSERVATION, ACTION}
        return {side for side in both if kind.lower().endswith(side)} or both

    def around(self, env: Any) -> Any:
        is_vector = isinstance(env, gymnasium.vector.VectorEnv)
        factory = self.factory or _stock(self.name, is_vector)
        if factory is None:
            kind = "a vector env" if is_vector else "a single env"
            raise SettingError(f"Gymnasium has no wrapper {self.name} for {kind}.", _KEY)
        try:
            arguments = references.resolved(dict(self.arguments), _KEY)
            if self.factory is None:
                arguments = {name: _typed(name, value) for name, value in arguments.items()}
            return factory(env, **arguments)
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            is_filter = self.name == "NormalizeObservation"
            hint = ". Set `observation_filter` instead." if is_filter else ""
            raise SettingError(
                f"The wrapper {self.name} in `{_KEY}` cannot wrap {env} with the arguments "
                f"{list(self.arguments)}: {diagnosis.headline(error)}{hint}",
                _KEY,
            ) from None


def from_setting(entries: Sequence[Any] | None) -> list[Wrapper]:
    return [Wrapper.from_setting(entry) for entry in entries or ()]


def inner_envs(env: Any) -> list[Any]:
    """What a wrapper wraps, or the copies that a vector env or a multi-agent env holds."""
    attributes = getattr(env, "__dict__", {})
    copies = attributes.get("envs")
    held = [attributes.get("env"), *(copies if isinstance(copies, list) else ())]
    return [own for own in held if own is not env and hasattr(own, "step")]


def stack_of(env: Any) -> Iterator[Any]:
    """The env, and all that lies below it, by way of the first of any copies."""
    seen: set[int] = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        env = next(iter(inner_envs(env)), None)


def names_in(env: Any) -> set[str]:
    return {name for layer in stack_of(env) for name in class_names(layer)}


def require_wrappers(missing: Sequence[str], who: str = "the model") -> None:
    """The variable is for rollout workers and jobs, which have no flag."""
    if missing and os.environ.get("SAGEMAKER_RL_WRAPPERS_APPLIED") not in ("1", "true"):
        raise UserError(
            f"The env that {who} was trained in had the wrapper(s) {', '.join(missing)}, which "
            "change observations or actions, and this env lacks them. Give the wrapped env. If "
            "this one does their work, confirm that with SAGEMAKER_RL_WRAPPERS_APPLIED=1."
        )


def without(env: Any, names: Collection[str]) -> Any:
    """The env less its wrappers of these names."""
    if names and type(env).__name__ in names:
        return without(env.env, names)
    for inner in inner_envs(env) if names else ():
        if (bare := without(inner, names)) is inner:
            continue
        if vars(env).get("env") is not inner:
            raise UserError(
                f"The model does the work of {type(inner).__name__}, and the env's copies have "
                "that wrapper too. Give the env without it."
            )
        env.env = bare
    return env


def _typed(name: str, value: Any) -> Any:
    """Gymnasium insists on types that JSON and YAML do not have."""
    if name == "dtype" and isinstance(value, str):
        return np.dtype(value).type
    if name in _BOUNDS and isinstance(value, list | tuple):
        return np.array(value, np.float32)
    return tuple(value) if name == "shape" and isinstance(value, list) else value


def _stock(name: str, is_vector: bool) -> Any:
    if name == AtariFrames.__name__ and not is_vector:
        return AtariFrames
    module = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
    try:
        found = getattr(module, name, None)  # Some are imported only now.
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise SettingError(
            f"Gymnasium's wrapper {name} needs another package: {error}.", _KEY
        ) from None
    return found if isinstance(found, type) else None


def _named(name: str) -> Any:
    module_name, _, attribute = name.rpartition(":" if ":" in name else ".")
    if not module_name:
        if stock := _stock(name, False) or _stock(name, True):
            return stock
        hint = suggestion(name, [own for own in gymnasium.wrappers.__all__ if own[0].isupper()])
        raise SettingError(
            f"Unknown wrapper '{name}' in `{_KEY}`. {hint} Name one of your own as module:Class.",
            _KEY,
        )
    module = user_module.import_users(module_name)
    if module is None:
        raise SettingError(
            f"Unknown wrapper '{name}': there is no '{module_name}' to import.", _KEY
        )
    if not callable(factory := getattr(module, attribute, None)):
        hint = suggestion(attribute, user_module.public_names(module))
        raise SettingError(
            f"Unknown wrapper '{name}': {module_name} has no '{attribute}'. {hint}", _KEY
        )
    return factory
