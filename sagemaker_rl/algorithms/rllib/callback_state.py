"""What the user's callbacks have changed in themselves and in the envs, such as a curriculum.

The algorithm and each env runner have callbacks of their own, and so a state of their own.
"""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ray.rllib.utils import force_list

from sagemaker_rl.algorithms.rllib import plain_changes
from sagemaker_rl.algorithms.rllib.plain_changes import Values, changes_between, values_in
from sagemaker_rl.config.display import shown
from sagemaker_rl.envs.wrappers import inner_envs

_HOOKS_THAT_REACH_RUNNERS = ("on_train_result", "on_evaluate_start", "on_evaluate_end")
_GROUPS = {"training": "env_runner_group", "evaluation": "eval_env_runner_group"}


def state_in(callbacks: Sequence[Any]) -> Any:
    """None for a job with no callbacks of the user's."""
    states = (getattr(callback, "state", None) for callback in callbacks)
    return next((state for state in states if isinstance(state, CallbackState)), None)


class CallbackState:
    def __init__(self, callbacks: Sequence[Any]) -> None:
        """Takes instances, and dictionaries of functions, which may be methods of an object."""
        owners = []
        for own in callbacks:
            if isinstance(own, Mapping):
                functions = [function for each in own.values() for function in force_list(each)]
                owners += [getattr(function, "__self__", None) for function in functions]
            else:
                owners.append(own)
        owners = list({id(own): own for own in owners if _has_attributes(own)}.values())
        self._names = [type(own).__name__ for own in owners]
        self._parts: dict[Any, Any] = dict(enumerate(map(vars, owners)))
        self._first = values_in(self._parts)
        # In the algorithm.
        self._algorithm: Any = None
        self.checksum = 0
        """Of the callbacks' names and the env's settings. The state is of no use under others."""
        self.runners: dict[str, dict[str, Any]] = {name: {} for name in _GROUPS}
        """The latest state of each, by its index. A job that stops cannot ask for it."""
        self._is_marked = False
        """Whether a hook is under way that may reach the envs."""
        # In a runner.
        self._first_config: Values = {}
        self._config_changes: Values = {}
        self._envs: list[_EnvState] = []

    def changes(self) -> list[Any]:
        return plain_changes.stored(changes_between(self._first, values_in(self._parts)))

    def restore(self, changes: list[Any]) -> None:
        plain_changes.apply(changes, self._parts)

    def restore_runners(self, groups: Mapping[str, Any], indices: list[int] | None = None) -> None:
        for group, states in groups.items():
            self.runners[group] = states
            if states:
                self._ask(group, "restore_runner", states, indices=indices)

    @contextlib.contextmanager
    def following(self, hook: str, arguments: Mapping[str, Any], is_used: bool) -> Iterator[None]:
        """Goes around each hook, which tells a callback's changes from those of the env itself."""
        if hook == "on_algorithm_init":
            self._follow_algorithm(arguments["algorithm"])
        elif hook == "on_env_runners_recreated" and self._algorithm:
            group = "evaluation" if arguments["is_evaluation"] else "training"
            self.restore_runners({group: self.runners[group]}, arguments["env_runner_indices"])
        # One of them may call `evaluate`, and so hold the others.
        reaches_runners = is_used and hook in _HOOKS_THAT_REACH_RUNNERS and not self._is_marked
        self._is_marked |= reaches_runners
        for group in _GROUPS if reaches_runners else ():
            self._ask(group, "mark_envs")
        # A runner's hooks are too frequent for more than a look at what they assign.
        envs = self._envs if is_used else []
        if envs and hook == "on_episode_step":
            envs = [envs[arguments["env_index"]]]
        before = [env.attributes() for env in envs]
        yield
        for env, attributes in zip(envs, before, strict=True):
            env.note_assigned(attributes)
        if hook == "on_environment_created":
            self._follow_envs(arguments["env_runner"])
        self._is_marked &= not reaches_runners
        for group in _GROUPS if reaches_runners or hook == "on_train_result" else ():
            for answer in self._ask(group, "of_runner"):
                self.runners[group] |= answer

    def mark_envs(self, runner: Any) -> None:
        self._is_marked = True
        for env in self._envs:
            env.mark()

    def of_runner(self, runner: Any) -> dict[str, Any]:
        self._is_marked = False
        state = {
            "callbacks": self.changes(),
            "env_config": plain_changes.stored(self._config_changes),
            "envs": [plain_changes.stored(env.changes()) for env in self._envs],
        }
        return {str(runner.worker_index or 0): state} if self._envs else {}

    def restore_runner(self, runner: Any, states: Mapping[str, Any]) -> None:
        """A runner or an env that the earlier start did not have takes after the last one."""
        state = states.get(str(runner.worker_index or 0)) or [*states.values()][-1]
        plain_changes.apply(state["env_config"], {"env_config": runner.config.env_config})
        self.restore(state["callbacks"])
        if state["env_config"] and self._envs:
            runner.make_env()
        for index, env in enumerate(self._envs):
            env.restore(state["envs"][min(index, len(state["envs"]) - 1)])

    def _follow_algorithm(self, algorithm: Any) -> None:
        self._algorithm = algorithm
        # RLlib's own example of a curriculum keeps its level there.
        self._parts["counters"] = algorithm._counters
        self._first |= values_in({"counters": algorithm._counters})
        config = algorithm.config
        job = [self._names, config.env.recipe.creator.name, shown((), config.env_config)]
        self.checksum = zlib.crc32(json.dumps(job, sort_keys=True).encode())

    def _follow_envs(self, runner: Any) -> None:
        config = values_in({"env_config": runner.config.env_config})
        self._first_config = self._first_config or config
        self._config_changes = changes_between(self._first_config, config)
        self._envs = [_EnvState(checked.adapter.env) for checked in runner.checked_envs()]
        if self._is_marked:  # The callback that has them made may go on to change them.
            self.mark_envs(runner)

    def _ask(self, group: str, method: str, *arguments: Any, indices: Any = None) -> Any:
        def call(runner: Any) -> Any:
            return getattr(state_in(runner._callbacks), method)(runner, *arguments)

        if (runners := getattr(self._algorithm, _GROUPS[group])) is None:
            return []
        return runners.foreach_env_runner(
            call, local_env_runner=not indices, remote_worker_ids=indices
        )


def _has_attributes(value: Any) -> bool:
    return isinstance(getattr(value, "__dict__", None), dict)


class _EnvState:
    def __init__(self, env: Any) -> None:
        layers = [env]
        for layer in layers:
            layers += [own for own in inner_envs(layer) if id(own) not in map(id, layers)]
        self._parts = dict(enumerate(map(vars, filter(_has_attributes, layers))))
        self._changes: Values = {}
        self._marked: Values | None = None

    def mark(self) -> None:
        self._marked = values_in(self._parts)

    def changes(self) -> Values:
        """All so far. Whatever has happened since `mark` counts as one."""
        if self._marked is not None:
            self._note(changes_between(self._marked, values_in(self._parts)))
            self._marked = None
        return self._changes

    def restore(self, changes: list[Any]) -> None:
        self.mark()
        plain_changes.apply(changes, self._parts)
        self.changes()

    def attributes(self) -> list[dict[str, Any]]:
        return [own.copy() for own in self._parts.values()]

    def note_assigned(self, before: list[dict[str, Any]]) -> None:
        for (index, now), old in zip(self._parts.items(), before, strict=True):
            if new := {name: own for name, own in now.items() if old.get(name, ...) is not own}:
                replaced = {name: old[name] for name in new if name in old}
                self._note(changes_between(values_in(replaced, (index,)), values_in(new, (index,))))

    def _note(self, changes: Values) -> None:
        for path, text in changes.items():
            self._changes.pop(path, None)  # They are applied in the order in which they were made.
            self._changes[path] = text
