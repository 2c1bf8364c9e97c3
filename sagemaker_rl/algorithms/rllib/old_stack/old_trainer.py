"""The trainer, worker and env objects that callbacks of RLlib's old stack reach for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from sagemaker_rl.errors import UserError


def gone(what: str) -> NoReturn:
    raise UserError(
        f"A callback uses {what}, which current RLlib does not have. See 'Callbacks' in "
        "docs/migration.md."
    )


class NoPolicies(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        gone("a Policy object")


class OldBaseEnv:
    def __init__(self, vector_env: Any) -> None:
        self._vector_env = vector_env

    @functools.cached_property
    def envs(self) -> list[Any]:
        if not self._vector_env:
            return []
        return [env.unwrapped.checked.adapter.env for env in self._vector_env.unwrapped.envs]

    @property
    def vector_env(self) -> OldBaseEnv:
        return self

    def get_sub_environments(self) -> list[Any]:
        return self.envs

    get_unwrapped = get_sub_environments


class _Forwarding:
    def __init__(self, current: Any) -> None:
        self._current = current

    def get_policy(self, *_: Any, **__: Any) -> NoReturn:
        gone("a Policy object")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current, name)


class OldWorker(_Forwarding):
    @property
    def env(self) -> Any:
        return next(iter(OldBaseEnv(self._current.env).envs), None)

    def foreach_env(self, function: Callable[[Any], Any]) -> list[Any]:
        return [function(env) for env in OldBaseEnv(self._current.env).envs]


class OldWorkerSet(_Forwarding):
    def local_worker(self) -> OldWorker:
        return OldWorker(self._current.local_env_runner)

    def foreach_worker(self, function: Callable[[OldWorker], Any]) -> list[Any]:
        return list(self._current.foreach_env_runner(lambda runner: function(OldWorker(runner))))

    foreach_evaluator = foreach_worker

    def foreach_env(self, function: Callable[[Any], Any]) -> list[Any]:
        return self.foreach_worker(lambda worker: worker.foreach_env(function))


class OldTrainer(_Forwarding):
    @property
    def workers(self) -> OldWorkerSet:
        return OldWorkerSet(self._current.env_runner_group)

    optimizer = workers

    def compute_action(self, *_: Any, **__: Any) -> NoReturn:
        gone("`trainer.compute_action`")

    compute_single_action = compute_action
