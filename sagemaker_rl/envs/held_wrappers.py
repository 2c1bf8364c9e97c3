"""The wrappers of `env_wrappers` whose work the published graph does.

Training plays the wrapped env. `export.traceable_wrappers` builds the same steps into the graph,
and validation compares them with the real wrappers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.gym_spaces import from_gym
from sagemaker_rl.envs.wrappers import ACTION, OBSERVATION, Wrapper, stack_of
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.actions import ActionMap, ActionPart
from sagemaker_rl.model.spaces import Array, Space

_OF_FLOATS = ("RescaleObservation", "RescaleAction", "ClipAction", "DiscretizeAction")
HOLDABLE = {
    *_OF_FLOATS,
    "DiscretizeObservation",
    "DtypeObservation",
    "FilterObservation",
    "FlattenObservation",
    "GrayscaleObservation",
    "ReshapeObservation",
}


class _OnlySpaces(gymnasium.Env[Any, Any]):
    def __init__(self, space: gymnasium.Space[Any]) -> None:
        self.observation_space = self.action_space = space


@dataclass(frozen=True, eq=False)
class Chain:
    """Wrappers of observations, or of actions, around a space, from the innermost."""

    space: gymnasium.Space[Any]
    wrappers: Sequence[Wrapper]

    @cached_property
    def layers(self) -> list[Any]:
        layers = [_OnlySpaces(self.space)]
        for wrapper in self.wrappers:
            layers.append(wrapper.around(layers[-1]))
        return layers[1:]


@dataclass(frozen=True, eq=False)
class Held:
    observations: Chain | None = None
    actions: Chain | None = None
    places: frozenset[int] = frozenset()
    """In `env_wrappers`, of those that the model's env goes without."""

    @classmethod
    def around(cls, env: Any, wrappers: Sequence[Wrapper]) -> Held:
        """For an env that does not have them."""
        single = "single_" if isinstance(env, gymnasium.vector.VectorEnv) else ""
        observations, actions = (
            Chain(getattr(env, f"{single}{side}_space"), [w for w in wrappers if side in w.sides])
            for side in (OBSERVATION, ACTION)
        )
        return cls(observations, actions)

    def raw_observation_space(self, wrapped: Space) -> Space:
        if self.observations is None:
            return wrapped
        raw = from_gym(self.observations.space, "The observation space")
        # An origin of 0 makes the graph take float64, so that it rounds where the wrappers do.
        has_origins = any(leaf.origin is not None for _, leaf in spaces.leaves(wrapped))
        wide = {
            index: replace(leaf, origin=np.zeros(leaf.shape))
            for index, (_, leaf) in enumerate(spaces.leaves(raw))
            if leaf.dtype == "float64" or (leaf.is_float and has_origins)
        }
        return masks.space_like(wrapped, spaces.with_leaves(raw, wide))

    def raw_action_space(self, wrapped: Space) -> Space:
        return from_gym(self.actions.space, "The action space") if self.actions else wrapped

    def observation(
        self, raw_space: Space, raw: Any, apply: Callable[[Any, Any], Any] | None = None
    ) -> Any:
        """What the real wrappers make of it, or what `apply` does in each one's place."""
        own = masks.own_observation(raw_space, raw)
        for layer in self.observations.layers if self.observations else ():
            own = apply(layer, own) if apply else layer.observation(own)
        return masks.with_mask(own, raw[spaces.MASK_KEY]) if masks.is_added(raw_space) else own

    def action(self, action: Any) -> Any:
        for layer in reversed(self.actions.layers if self.actions else []):
            action = layer.action(action)
        return action

    def action_map(self, part: ActionPart) -> ActionMap | None:
        """Each wrapper keeps the bounds or clips to them, so all come to one line and one clip."""
        if self.actions is None:
            return None
        scale, shift = np.ones(1), np.zeros(1)
        bins = []
        clips = part.is_choice or part.is_clipped
        for layer in reversed(self.actions.layers):
            if hasattr(layer, "bins"):
                bins = layer.bins.tolist()
                scale = (layer.high.astype(np.float64) - layer.low) / layer.bins
                shift = layer.low + scale / 2
            elif isinstance(layer, gymnasium.wrappers.ClipAction):
                clips = True
            else:
                slope, offset = line_of(layer.action, layer.action_space.shape)
                scale, shift = scale * slope.ravel(), shift * slope.ravel() + offset.ravel()
        return ActionMap(part.leaf, bins, scale.tolist(), shift.tolist(), clips)


def line_of(function: Callable[[Array], Array], shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The slope and the offset of a function that rescales each value."""
    far = 2.0**100
    offset = function(np.zeros(shape))
    return (function(np.full(shape, far)) - offset) / far, offset


def held_of(wrappers: Sequence[Wrapper], env: Any, agent: AgentSpaces) -> Held:
    """`env` has the wrappers, and `agent` is what it shows, with any mask that it gives apart."""
    layers = list(stack_of(env))
    observations, of_observations = _chain(OBSERVATION, wrappers, layers)
    actions, of_actions = _chain(ACTION, wrappers, layers)
    if observations:
        try:
            raw = from_gym(observations.space, "")
        except UserError:  # Such as text, which a wrapper may have filtered out.
            raw = None
        if raw is None or (masks.is_added(agent.observation) and masks.named_like_masks(raw)):
            observations, of_observations = None, []
    # The mask is of the wrapper's choices, which the raw env does not have.
    if masks.find(agent.observation, agent.action):
        actions, of_actions = None, []
    return Held(observations, actions, frozenset([*of_observations, *of_actions]))


def _chain(
    side: str, wrappers: Sequence[Wrapper], layers: Sequence[Any]
) -> tuple[Chain | None, list[int]]:
    """From the outermost, up to the first that might read what the graph has changed."""
    names = [type(layer).__name__ for layer in layers]
    held: list[Wrapper] = []
    places: list[int] = []
    passed: list[int] = []
    space = None
    for place, wrapper in reversed(list(enumerate(wrappers))):
        if side not in wrapper.sides:
            continue
        passed.append(place)
        if wrapper.factory is None and wrapper.name not in names:  # A normaliser that was removed.
            continue
        alike = [layer for layer, name in zip(layers, names, strict=True) if name == wrapper.name]
        # One that the creator also has could not be told from it in an env that is given later.
        is_ours_alone = len(alike) == sum(own.name == wrapper.name for own in wrappers)
        if wrapper.factory or wrapper.name not in HOLDABLE or not is_ours_alone:
            break
        layer = alike[sum(own.name == wrapper.name for own in held)]
        # One of a vector env has the single env's wrapper inside.
        inner = getattr(vars(layer).get("wrapper", layer).env, f"{side}_space")
        if wrapper.name in _OF_FLOATS and inner.dtype.kind != "f":
            break
        held.insert(0, wrapper)
        space, places = inner, list(passed)
    return Chain(space, held) if space is not None else None, places
