"""One RLlib callback that calls the user's, of whatever generation, and collects their custom metrics."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from sagemaker_rl.algorithms import old_callbacks
from sagemaker_rl.algorithms.old_callbacks import OldEpisode
from sagemaker_rl.algorithms.old_trainer import NoPolicies, OldBaseEnv, OldTrainer, OldWorker
from sagemaker_rl.algorithms.results import CUSTOM_METRICS, with_old_names
from sagemaker_rl.errors import SettingError, suggestion

_NEVER_CALLED = ("on_postprocess_traj", "on_postprocess_trajectory", "on_learn_on_batch", "on_create_policy")
_EPISODE_SETTERS = {"set_observations", "set_actions", "set_rewards", "set_extra_model_outputs"}
_HOOKS = [name for name in vars(RLlibCallback) if name.startswith("on_") and name not in _NEVER_CALLED]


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
                    raise SettingError(f"Unknown callback '{name}'. {suggestion(name, old_callbacks.HOOKS)}", name)
            dropped += [name for name in _NEVER_CALLED if given.get(name)]
        elif callable(given):
            stock = vars(RLlibCallback)
            dropped += [name for name in _NEVER_CALLED if getattr(given, name, None) not in (None, stock.get(name))]
        else:
            raise SettingError(
                "`callbacks` must be a class, a list of them, or a dictionary of functions.", "callbacks"
            )
    return [f"Dropped the callback `{name}`: current RLlib never calls it." for name in dropped]


def handles_samples(config: Mapping[str, Any]) -> bool:
    """Whether a callback sees whole batches of episodes, or has code that would change one."""
    hooks = [
        (key.removeprefix("callbacks_"), f)
        for key, given in config.items()
        if key.startswith("callbacks_")
        for f in force_list(given)
    ]
    for given in force_list(config.get("callbacks")):
        if isinstance(given, Mapping):
            hooks += [(name, function) for name, functions in given.items() for function in force_list(functions)]
        elif isinstance(given, type):
            hooks += [item for base in given.__mro__ if base is not RLlibCallback for item in vars(base).items()]
        else:
            return True  # A factory's callbacks cannot be seen before they are made.
    names = {name for _, function in hooks for name in getattr(getattr(function, "__code__", None), "co_names", ())}
    return any(hook == "on_sample_end" for hook, _ in hooks) or bool(names & _EPISODE_SETTERS)


def follows_episodes(callback: Any) -> bool:
    return isinstance(callback, CallbackBridge) and callback.has_episode_hooks


class CustomMetrics:
    """RLlib's metrics logger, which also files each number under `custom_metrics` with its mean, min and max."""

    def __init__(self, logger: Any, window: int) -> None:
        self._logger, self._window = logger, window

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
                    self._logger.log_value(key, float(number), reduce=reduce, window=window or self._window)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._logger, name)

    def __contains__(self, key: Any) -> bool:
        return key in self._logger


class CallbackBridge(RLlibCallback):
    given: ClassVar[list[Any]]
    functions: ClassVar[dict[str, Any]]
    window: ClassVar[int]

    def __init__(self) -> None:
        self._current = {hook: force_list(self.functions.get(hook)) for hook in _HOOKS}
        self._old: dict[str, list[Callable[[dict[str, Any]], None]]] = {hook: [] for hook in _HOOKS}
        self._episodes: dict[int, OldEpisode] = {}
        for given in self.given:
            self._add(given if isinstance(given, Mapping) else given())
        self._follows_episodes = any(self._old[hook] for hook in _HOOKS if hook.startswith("on_episode"))
        self.has_episode_hooks = any(self._old[h] or self._current[h] for h in _HOOKS if h.startswith("on_episode"))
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
            if getattr(type(given), hook, None) not in (None, getattr(RLlibCallback, hook))
        }
        is_old = not isinstance(given, RLlibCallback) or any(map(old_callbacks.is_old_style, methods.values()))
        for hook, method in methods.items():
            if is_old:
                self._old[hook].append(functools.partial(old_callbacks.call, method))
            else:
                self._current[hook].append(method)

    def _dispatch(self, hook: str, **arguments: Any) -> None:
        if arguments.get("metrics_logger") is not None:
            arguments["metrics_logger"] = CustomMetrics(arguments["metrics_logger"], self.window)
        if hook == "on_train_result":
            with_old_names(arguments["result"])
        for function in self._current[hook]:
            function(**arguments)
        if self._follows_episodes and hook in ("on_episode_start", "on_episode_step", "on_episode_end"):
            self._dispatch_episode(hook, arguments)
        elif self._old[hook]:
            trainer, worker = OldTrainer(arguments.get("algorithm")), OldWorker(arguments.get("env_runner"))
            for function in self._old[hook]:
                function({**arguments, "trainer": trainer, "agent": trainer, "algorithm": trainer, "worker": worker})

    def _dispatch_episode(self, hook: str, arguments: dict[str, Any]) -> None:
        index = arguments["env_index"]
        if hook == "on_episode_start":
            self._episodes[index] = OldEpisode(arguments["env"].envs[index].unwrapped.checked)
        episode, env = self._episodes[index], OldBaseEnv(arguments["env"])
        episode.follow(arguments["episode"], stepped=hook == "on_episode_step")
        old = {"episode": episode, "env": env, "base_env": env, "worker": OldWorker(arguments["env_runner"])}
        for function in self._old[hook]:
            function({**arguments, **old, "policy": NoPolicies(), "policies": NoPolicies()})
        if hook == "on_episode_end":
            for name, value in {**episode.hist_data, **episode.custom_metrics}.items():
                arguments["metrics_logger"].summarise(str(name), value)
