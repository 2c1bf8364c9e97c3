"""Sees which of an env's wrappers change its observations or its actions."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tree

from sagemaker_rl.envs.adapter import SOLO, AgentSpaces, EnvAdapter, is_pair_with_info
from sagemaker_rl.envs.gym_spaces import class_names
from sagemaker_rl.envs.held_wrappers import Held, held_of
from sagemaker_rl.envs.wrappers import Wrapper, stack_of

_MADE_TO_CHANGE = ("ObservationWrapper", "ActionWrapper")
_ONLY_REARRANGE = ("FlattenObservation", "ReshapeObservation", "FilterObservation")


class WrapperWatch:
    def __init__(self, adapter: EnvAdapter) -> None:
        self._env = adapter.env
        self._layers = list(adapter.layers())
        self._actions: dict[int, list[Any]] = collections.defaultdict(list)
        self._observations: dict[int, Any] = {}
        self._changing: set[int] = set()
        self._changing_values: set[int] = set()
        self._changing_actions: set[int] = set()
        self._shapes: dict[int, list[tuple[int, ...]]] = {}
        """Of the arrays that each layer shows."""
        self._held: set[int] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The layers are as before afterwards, since a creator may return the same env again."""
        with contextlib.ExitStack() as undo:
            for layer in self._layers if len(self._layers) > 1 else ():
                for name in ("reset", "step", "observe"):
                    if hasattr(type(layer), name) and name not in getattr(
                        layer, "__dict__", [name]
                    ):
                        vars(layer)[name] = self._recorded(layer, name, getattr(layer, name))
                        undo.callback(vars(layer).pop, name)
            yield

    def compare(self) -> None:
        """After each reset or step."""
        for outer, inner in itertools.pairwise(map(id, self._layers)):
            given = self._actions[outer]
            taken = self._actions[inner]
            if given and taken and not _is_same(given, taken):
                self._changing.add(outer)
                self._changing_actions.add(outer)
            if outer in self._observations and inner in self._observations:
                shown = self._observations[outer]
                seen = self._observations[inner]
                if not _is_same(shown, seen):
                    self._changing.add(outer)
                    if not _is_rearranged(shown, seen):
                        self._changing_values.add(outer)
        for layer, shown in self._observations.items():
            self._shapes[layer] = [own.shape if own.size > 1 else () for own in _arrays(shown)]
        self._actions.clear()
        self._observations.clear()

    def hold(self, wrappers: Sequence[Wrapper], agents: Mapping[Any, AgentSpaces]) -> Held:
        """Chooses those of `env_wrappers` that go into the graph. They no longer count here."""
        if list(agents) != [SOLO]:
            return Held()
        held = held_of(wrappers, self._env, agents[SOLO])
        names = collections.Counter(wrappers[place].name for place in held.places)
        for name, count in names.items():
            alike = [id(layer) for layer in stack_of(self._env) if type(layer).__name__ == name]
            self._held.update(alike[:count])
        return held

    @property
    def changing(self) -> list[str]:
        """Their names, from the innermost."""
        return _names(self._changing_layers())

    @property
    def silent(self) -> list[str]:
        """Those of them without which a client would get a wrong action, and no error."""
        layers = self._changing_layers()
        taken = self._shapes.get(id(layers[0])) if layers else None

        def is_silent(layer: Any) -> bool:
            below = self._shapes.get(id(layer.env))
            if (
                below is None
                or id(layer) in self._changing_actions
                or _is_a(layer, "ActionWrapper")
            ):
                return True
            is_idle = type(layer).__name__ in _ONLY_REARRANGE and id(layer) not in self._changing
            return below == taken and not is_idle

        return _names(list(filter(is_silent, layers)))

    def _changing_layers(self) -> list[Any]:
        return [
            layer
            for layer in stack_of(self._env)
            if (id(layer) in self._changing or _is_a(layer, *_MADE_TO_CHANGE))
            and id(layer) not in self._held
        ]

    def changing_values(self, layers: Sequence[Any]) -> list[str]:
        """Those of `layers` that do more to observations than to select, join or reshape them."""
        return [type(layer).__name__ for layer in layers if id(layer) in self._changing_values]

    def _recorded(self, layer: Any, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def record(*arguments: Any, **keywords: Any) -> Any:
            if name == "step":
                self._actions[id(layer)].append(copy.deepcopy([*arguments, *keywords.values()]))
            result = method(*arguments, **keywords)
            has_more = is_pair_with_info(result) if name == "reset" else name == "step"
            observation = result[0] if has_more and isinstance(result, tuple | list) else result
            if observation is not None:
                self._observations[id(layer)] = copy.deepcopy(observation)
            return result

        return record


def _names(layers: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(type(layer).__name__ for layer in reversed(layers)))


def _is_a(layer: Any, *kinds: str) -> bool:
    return any(name.endswith(kinds) for name in class_names(layer))


def _is_same(first: Any, second: Any) -> bool:
    ours, theirs = _arrays(first), _arrays(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


def _is_rearranged(shown: Any, seen: Any) -> bool:
    """Zeros may fill a stack of frames."""
    with contextlib.suppress(ValueError, TypeError):
        ours, theirs = (
            np.concatenate([part.ravel() for part in _arrays(own)]).astype(np.float32)
            for own in (shown, seen)
        )
        return bool(np.isin(theirs, ours).all() or np.isin(ours[ours != 0], theirs).all())
    return False


def _arrays(value: Any) -> list[Any]:
    return [np.asarray(part) for part in tree.flatten(value)]
