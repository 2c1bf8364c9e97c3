"""One RLlib callback that calls the user's, of whatever generation, and collects their custom
metrics.
"""

from __future__ import annotations

import contextlib
import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from sagemaker_rl.algorithms.rllib.callback_state import CallbackState
from sagemaker_rl.algorithms.rllib.old_stack import old_callbacks
from sagemaker_rl.algorithms.rllib.old_stack.old_callbacks import OldEpisode
from sagemaker_rl.algorithms.rllib.old_stack.old_trainer import (
    NoPolicies,
    OldBaseEnv,
    OldTrainer,
    OldWorker,
)
from sagemaker_rl.algorithms.rllib.results import CUSTOM_METRICS, shown_to_callbacks
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.errors import SettingError, suggestion

_NEVER_CALLED = (
    "on_postprocess_traj",
    "on_postprocess_trajectory",
    "on_learn_on_batch",
    "on_create_policy",
)
_STEP_HOOKS = ("on_episode_start", "on_episode_step", "on_episode_end")
_HOOKS = [
    name for name in vars(RLlibCallback) if name.startswith("on_") and name not in _NEVER_CALLED
]
Hook = Callable[[dict[str, Any]], Any]


def bridge_class(callbacks: Any, functions: Mapping[str, Any], window: int) -> type:
    """`functions` are RLlib's `callbacks_on_...` settings, by hook."""
    attributes = {"given": force_list(callbacks), "functions": dict(functions), "window": window}
    return type("ConfiguredCallbacks", (CallbackBridge,), {**attributes, "__module__": __name__})


def check_callbacks(callbacks: Any) -> list[str]:
    """Returns a notice for each hook that RLlib no longer has."""
    dropped = []
    for given in force_list(callbacks):
        if isinstance(given, Mapping):
            for name in given:
                if name not in (*old_callbacks.HOOKS, *_NEVER_CALLED):
                    raise SettingError(
                        f"Unknown callback '{name}'. {suggestion(name, old_callbacks.HOOKS)}", name
                    )
            dropped += [name for name in _NEVER_CALLED if given.get(name)]
        elif callable(given):
            stock = vars(RLlibCallback)
            dropped += [
                name
                for name in _NEVER_CALLED
                if getattr(given, name, None) not in (None, stock.get(name))
            ]
        else:
            raise SettingError(
                "`callbacks` must be a class, a list of them, or a dictionary of functions.",
                "callbacks",
            )
    return [f"Dropped the callback `{name}`: current RLlib never calls it." for name in dropped]


def reads_samples(config: Mapping[str, Any]) -> bool:
    """Whether there is an `on_sample_end`, which sees whole batches of episodes."""
    for given in force_list(config.get("callbacks")):
        if isinstance(given, Mapping):
            if given.get("on_sample_end"):
                return True
        # A factory's callbacks cannot be seen before they are made.
        elif not isinstance(given, type) or _is_users(getattr(given, "on_sample_end", None)):
            return True
    return bool(config.get("callbacks_on_sample_end"))


def _is_users(method: Any) -> bool:
    """The base classes, RLlib's and our stand-in for its old one, have hooks that do nothing."""
    module = getattr(method, "__module__", None)
    return method is not None and module not in (
        RLlibCallback.__module__,
        "sagemaker_rl.compat.old_rllib",
    )


def follows_episodes(callback: Any) -> bool:
    return isinstance(callback, CallbackBridge) and callback.has_episode_hooks


class CustomMetrics:
    """RLlib's metrics logger, which also files each number under `custom_metrics` with its mean,
    min and max.
    """

    def __init__(self, logger: Any, window: int) -> None:
        self._logger = logger
        self._window = window

    def log_value(self, key: Any, value: Any, **options: Any) -> None:
        path = [part for part in force_list(key) if part != CUSTOM_METRICS]
        if len(path) == len(force_list(key)):
            self._logger.log_value(key, value, **options)
        if options.get("reduce") in (None, "mean", "ema"):
            self.summarise("/".join(path), value, options.get("window"))
        else:
            self._logger.log_value((CUSTOM_METRICS, "/".join(path)), value, **options)

    def log_dict(self, value_dict: Mapping[str, Any], *, key: Any = None, **options: Any) -> None:
        for name, value in value_dict.items():
            if isinstance(value, Mapping):
                self.log_dict(value, key=(*force_list(key), name), **options)
            else:
                self.log_value((*force_list(key), name), value, **{"reduce": "mean", **options})

    def summarise(self, name: str, value: Any, window: int | None = None) -> None:
        for number in np.ravel(value).tolist():
            if isinstance(number, numbers.Real):
                for reduce in ("mean", "min", "max"):
                    key = (CUSTOM_METRICS, f"{name}_{reduce}")
                    self._logger.log_value(
                        key, float(number), reduce=reduce, window=window or self._window
                    )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)

    def __contains__(self, key: Any) -> bool:
        return key in self._logger


class CallbackBridge(RLlibCallback):
    given: ClassVar[list[Any]]
    functions: ClassVar[dict[str, Any]]
    window: ClassVar[int]

    def __init__(self) -> None:
        self._functions = {hook: force_list(self.functions.get(hook)) for hook in _HOOKS}
        self._current: dict[str, list[Hook]] = {hook: [] for hook in _HOOKS}
        self._old: dict[str, list[Hook]] = {hook: [] for hook in _HOOKS}
        self._episodes: dict[int, OldEpisode] = {}
        with ExitsAsFaults():
            self.instances = [own if isinstance(own, Mapping) else own() for own in self.given]
        for instance in self.instances:
            self._add(instance)
        self.state = CallbackState([*self.instances, self.functions])
        self._used = {
            hook
            for hook in _HOOKS
            if self._functions[hook] or self._current[hook] or self._old[hook]
        }
        self.has_episode_hooks = any(hook.startswith("on_episode") for hook in self._used)
        for hook in _HOOKS:
            setattr(self, hook, functools.partial(self._dispatch, hook))

    def _add(self, given: Any) -> None:
        if isinstance(given, Mapping):
            for hook in old_callbacks.HOOKS:
                self._old[hook] += force_list(given.get(hook))
            return
        methods = {
            hook: getattr(given, hook)
            for hook in _HOOKS
            if _is_users(getattr(type(given), hook, None))
        }
        is_old = not isinstance(given, RLlibCallback) or any(
            map(old_callbacks.is_old_style, methods.values())
        )
        for hook, method in methods.items():
            (self._old if is_old else self._current)[hook].append(
                old_callbacks.taking_dictionary(method)
            )

    def _dispatch(self, hook: str, **arguments: Any) -> None:
        if arguments.get("metrics_logger") is not None:
            arguments["metrics_logger"] = CustomMetrics(arguments["metrics_logger"], self.window)
        with (
            shown_to_callbacks(arguments["result"])
            if hook == "on_train_result"
            else contextlib.nullcontext(),
            self.state.following(hook, arguments, is_used=hook in self._used),
            ExitsAsFaults(),
        ):
            if self.has_episode_hooks and hook in _STEP_HOOKS:
                self._dispatch_episode(hook, arguments)
            elif hook in self._used:
                trainer = OldTrainer(arguments.get("algorithm"))
                worker = OldWorker(arguments.get("env_runner"))
                self._call(
                    hook,
                    arguments,
                    {"trainer": trainer, "agent": trainer, "worker": worker},
                    algorithm=trainer,
                )

    def _dispatch_episode(self, hook: str, arguments: dict[str, Any]) -> None:
        index = arguments["env_index"]
        if hook == "on_episode_start":
            self._episodes[index] = OldEpisode(arguments["env"].envs[index].unwrapped.checked)
        episode = self._episodes[index]
        episode.follow(arguments["episode"], stepped=hook == "on_episode_step")
        if hook in self._used:
            env = OldBaseEnv(arguments["env"])
            worker = OldWorker(arguments["env_runner"])
            added = {
                "base_env": env,
                "worker": worker,
                "policy": NoPolicies(),
                "policies": NoPolicies(),
            }
            with old_callbacks.with_old_attributes(arguments["episode"], episode):
                self._call(hook, arguments, added, episode=episode, env=env)
        if hook == "on_episode_end":
            for name, value in {**episode.hist_data, **episode.custom_metrics}.items():
                arguments["metrics_logger"].summarise(str(name), value)

    def _call(
        self, hook: str, arguments: dict[str, Any], added: dict[str, Any], **replaced: Any
    ) -> None:
        """The old stack had the `added` arguments, and other objects for the `replaced` ones."""
        for function in self._functions[hook]:
            function(**arguments)
        for method in self._current[hook]:
            method({**added, **arguments})
        for method in self._old[hook]:
            method({**arguments, **added, **replaced})
