"""Finds the function that makes an env, from an id, a class or a `module:factory` name."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import re
import runpy
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

import gymnasium
from gymnasium.envs import registration
from gymnasium.envs.registration import EnvSpec

from sagemaker_rl.envs import atari, roboschool
from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.envs.multi_agent import make_adapter, prepared
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.errors import UserError, import_extra, missing_extra, suggestion
from sagemaker_rl.job import user_module
from sagemaker_rl.job.secrecy import references

_MISSING_SETTING = (KeyError, AttributeError, TypeError)


class EnvConfig(dict[str, Any]):
    """`env_config` with the attributes that RLlib gives it, for envs made outside RLlib."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


@dataclass(frozen=True)
class EnvCreator:
    name: str
    make: Callable[[Any], Any]
    """Takes `env_config` as it is stored.

    The env gets it with the values of the variables that it names.
    """
    custom: bool
    """Whether making it takes the user's code."""
    notice: str | None = None
    preparation: Preparation = field(default_factory=Preparation)

    def __post_init__(self) -> None:
        if getattr(self.make, "func", None) is not _make_with_variables:
            object.__setattr__(self, "make", functools.partial(_make_with_variables, self.make))

    def make_adapter(self, config: Any, horizon: int | None = None) -> EnvAdapter:
        """The env after its preparation. A stand-in that is an adapter already needs none."""
        made = []

        def make(own: Any) -> Any:
            made.append(env := self.make(own))
            return env if isinstance(env, EnvAdapter) else self.preparation.wrap(env)

        adapter = make_adapter(make, config, horizon)
        return adapter if adapter is made[0] else prepared(adapter, self.preparation)


def _make_with_variables(make: Callable[[Any], Any], config: Any) -> Any:
    return make(references.resolved(config, "env_config"))


def find_creator(env: Any, registered_names: Iterable[str] = ()) -> EnvCreator:
    if isinstance(env, gymnasium.vector.VectorEnv):
        # Each runner, and each evaluation, needs one of its own.
        return EnvCreator(type(env.unwrapped).__name__, lambda _: copy.deepcopy(env), True)
    if not isinstance(env, str):
        return _of_factory(getattr(env, "__name__", "custom env"), env)
    if env.startswith("Roboschool"):
        bullet_id = roboschool.bullet_id(env)
        roboschool.say_once()
        return EnvCreator(env, functools.partial(make_by_id, bullet_id), False)
    if "BulletEnv" in env:
        roboschool.register_bullet_envs()
    module, colon, attribute = env.partition(":")
    if colon:
        return _from_module(env, module, attribute)
    atari.register_if_named(env)
    if env in gymnasium.registry and not _needs_mujoco_py(gymnasium.spec(env)):
        spec = gymnasium.spec(env)
        if _is_stock(spec):
            return EnvCreator(env, functools.partial(make_by_id, env), False)
        # Workers never run the script, so they need the registration itself.
        return EnvCreator(env, functools.partial(make_by_id, spec), True)
    if old_spec := _registered_with_old_gym(env):
        return EnvCreator(env, lambda config: old_spec.make(**config), True)
    if successor := current_id(env):
        notice = f"The env id {env} is retired, so {successor} is used."
        return EnvCreator(env, functools.partial(make_by_id, successor), False, notice)
    if re.fullmatch(r"\w+(\.\w+)+", env):
        return _from_module(env, *env.rsplit(".", 1))
    hint = suggestion(env, [*registered_names, *gymnasium.registry])
    raise UserError(
        f"Unknown env '{env}'. {hint} Give an env of your own as its class or as module:Class, or "
        "register it in `register_env_creator`."
    )


def _is_stock(spec: EnvSpec) -> bool:
    """A user may register one of Gymnasium's classes anew, with other arguments or limits."""
    if str(spec.entry_point).startswith("gymnasium."):
        return spec == _gymnasiums_own_specs().get(spec.id)
    return str(spec.entry_point).startswith(("pybullet_envs_gymnasium", "ale_py."))


@functools.cache
def _gymnasiums_own_specs() -> dict[str, EnvSpec]:
    """Gymnasium does not mark them, so its registrations are run again on an empty registry."""
    registry, registration.registry = registration.registry, {}
    try:
        runpy.run_path(gymnasium.envs.__file__)
        return registration.registry
    finally:
        registration.registry = registry


def current_id(retired_id: str) -> str | None:
    if (game := atari.current_id(retired_id)) != retired_id and game in gymnasium.registry:
        return game
    name, _, version = retired_id.rpartition("-v")
    specs = [
        spec
        for spec in gymnasium.registry.values()
        if spec.name == name and spec.namespace is None and not _needs_mujoco_py(spec)
    ]
    if not version.isdigit() or not specs:
        return None
    if any((spec.version or 0) <= int(version) for spec in specs):
        return None
    return max(specs, key=lambda spec: spec.version or 0).id


def _needs_mujoco_py(spec: Any) -> bool:
    """Gymnasium keeps these ids only to say that they are gone."""
    return getattr(spec.entry_point, "__name__", "") == "_raise_mujoco_py_error"


def make_by_id(env: Any, config: Mapping[str, Any]) -> Any:
    if isinstance(env, str):
        _import_simulator(env)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return gymnasium.make(env, **{"disable_env_checker": True, **config})


def _import_simulator(env_id: str) -> None:
    if "BulletEnv" in env_id:
        roboschool.register_bullet_envs()
    atari.register_if_named(env_id)
    for extra, module in (("box2d", "Box2D"), ("mujoco", "mujoco")):
        if f"envs.{extra}" in str(gymnasium.spec(env_id).entry_point):
            import_extra(module, extra, f"The env {env_id}")


def _registered_with_old_gym(env_id: str) -> Any:
    with contextlib.suppress(Exception):
        spec = sys.modules["gym"].spec(env_id)
        if not str(spec.entry_point).startswith("gym.") and current_id(env_id) is None:
            return spec
    return None


def _from_module(name: str, module_name: str, attribute: str) -> EnvCreator:
    try:
        module = user_module.import_users(module_name)
    except ModuleNotFoundError as error:
        if error.name == "gym":
            raise UserError(missing_extra("gym", "gym", f"The env {name}")) from None
        raise
    if module is None and module_name.endswith(".py"):
        raise UserError(f"There is no file {module_name} to load the env from.")
    if module is None:
        raise UserError(f"Unknown env '{name}': there is no module '{module_name}' to import.")
    if hasattr(module, attribute):
        return _of_factory(name, getattr(module, attribute))
    if attribute in gymnasium.registry:
        return EnvCreator(name, functools.partial(make_by_id, gymnasium.spec(attribute)), True)
    hint = suggestion(attribute, user_module.public_names(module))
    raise UserError(f"Unknown env '{name}': {module_name} has no '{attribute}'. {hint}")


def _of_factory(name: str, factory: Callable[..., Any]) -> EnvCreator:
    return EnvCreator(name, functools.partial(_call_factory, factory, {}), True)


def _call_factory(
    factory: Callable[..., Any], found: dict[str, bool], config: Mapping[str, Any]
) -> Any:
    """RLlib passes `env_config` as one argument. Ordinary classes take its entries as keywords.

    `found` keeps what the first call finds out, and goes with the creator to the runners.
    """
    parameters = inspect.signature(factory).parameters
    if _takes_whole_config(parameters, config):
        default = next(iter(parameters.values())).default
        if config or default is Parameter.empty:
            return factory(config)
        if not found:
            env, found["takes_default"] = _try_both(factory, config, default)
            return env
        return factory() if found["takes_default"] else factory(config)
    # A factory for evaluation may have the training's settings built in.
    if not parameters and isinstance(config, EnvConfig):
        return factory()
    if not any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in config.keys() - parameters.keys():
            hint = suggestion(key, parameters) if parameters else "It takes none."
            name = getattr(factory, "__name__", "The env")
            raise UserError(f"{name} has no argument '{key}', which `env_config` gives. {hint}")
    return factory(**config)


def _try_both(factory: Callable[..., Any], empty: Any, default: Any) -> tuple[Any, bool]:
    """The env, and whether it was made with its own default. It is, unless it needs the config."""
    signs: list[str] = []
    watched = _watched(empty, signs)
    try:
        env = factory(watched)
    except _MISSING_SETTING:
        with contextlib.suppress(*_MISSING_SETTING):
            return factory(), True
        raise
    # One that asks `if not config` takes an empty one for None.
    if set(signs) - {"truth"} or (signs and default is None):
        return env, False
    kept_as = [name for name, value in _attributes(env).items() if value is watched]
    kept = weakref.ref(watched)
    del watched
    if kept() is not None and not kept_as:  # It went deeper, where we cannot see what None does.
        return env, False
    _close(env)
    with contextlib.suppress(Exception):
        env = factory()
        if all(_attributes(env).get(name) for name in kept_as):
            return env, True
        _close(env)
    return factory(empty), False


def _watched(empty: Any, signs: list[str]) -> Any:
    """A copy that notes when it is asked for an index, or for its truth."""

    class Watched(type(empty)):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name in ("worker_index", "vector_index", "num_workers"):
                signs.append(name)
            return super().__getattribute__(name)

        def __bool__(self) -> bool:
            signs.append("truth")
            return len(self) > 0

    watched: Any = dict.__new__(Watched)
    vars(watched).update(getattr(empty, "__dict__", {}))
    return watched


def _attributes(env: Any) -> dict[str, Any]:
    return getattr(getattr(env, "unwrapped", None), "__dict__", {}) | getattr(env, "__dict__", {})


def _close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


def _takes_whole_config(parameters: Mapping[str, Parameter], config: Mapping[str, Any]) -> bool:
    positional = [
        parameter
        for parameter in parameters.values()
        if parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    ]
    if not positional or positional[0].name in config:
        return False
    first = positional[0]
    if first.default is Parameter.empty or re.search("conf|cfg|ctx|context", first.name):
        return True
    if isinstance(first.default, int | float | str):
        return False
    kinds = {parameter.kind for parameter in parameters.values()}
    fits_keywords = set(config) <= set(parameters) or Parameter.VAR_KEYWORD in kinds
    return not fits_keywords
