"""The wrappers that `env_wrappers` names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium

from sagemaker_rl.envs.atari import AtariFrames
from sagemaker_rl.envs.gym_spaces import class_names
from sagemaker_rl.errors import SettingError, suggestion
from sagemaker_rl.job import diagnosis, user_module
from sagemaker_rl.job.secrecy import references

_KEY = "env_wrappers"
_WRITE_OR_SHOW = ("RecordVideo", "HumanRendering")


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
        is_stock = given in (_stock(name, False), _stock(name, True))
        return cls(name, arguments, None if is_stock else given)

    @property
    def is_harmless(self) -> bool:
        """Whether a model, which is only data, may ask for it."""
        return self.factory is None and self.name not in _WRITE_OR_SHOW

    def around(self, env: Any) -> Any:
        is_vector = isinstance(env, gymnasium.vector.VectorEnv)
        factory = self.factory or _stock(self.name, is_vector)
        if factory is None:
            kind = "a vector env" if is_vector else "a single env"
            raise SettingError(f"Gymnasium has no wrapper {self.name} for {kind}.", _KEY)
        try:
            return factory(env, **references.resolved(dict(self.arguments), _KEY))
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


def _stock(name: str, is_vector: bool) -> Any:
    if name == AtariFrames.__name__ and not is_vector:
        return AtariFrames
    module = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
    found = vars(module).get(name)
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
