"""All that stands between the env that the user makes and the one that a policy plays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sagemaker_rl.envs import mask_sources
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.held_wrappers import Held
from sagemaker_rl.envs.normalisers import Removal, without_normalisers
from sagemaker_rl.envs.preprocess import Preprocessor, Steps
from sagemaker_rl.envs.wrappers import Wrapper, names_in, without
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array, Space

_ADDED_BY_GYMNASIUM = {"TimeLimit"}


@dataclass(frozen=True)
class Preparation:
    wrappers: Sequence[Wrapper] = ()
    removes_normalisers: bool = False
    mask_source: str | None = None
    """Where the env gives an action mask, which is to join its observations."""
    preprocess: Steps | None = None
    skips_present_wrappers: bool = False
    """For an env that is given in the place of training's, which may be wrapped already."""
    held: Held = field(default_factory=Held)
    """Those of `wrappers` that the published graph will hold."""
    unwraps: Sequence[str] = ()
    """The names of those that a graph holds, which the env that it plays must not have."""

    def for_model(self) -> Preparation:
        """Without the steps that the published graph holds."""
        places = self.held.places
        return replace(
            self,
            wrappers=[own for place, own in enumerate(self.wrappers) if place not in places],
            preprocess=None,
            held=Held(),
            unwraps=[self.wrappers[place].name for place in places],
        )

    @property
    def changes_observations(self) -> bool:
        return bool(self.mask_source or self.preprocess)

    def wrap(self, env: Any, removal: Removal | None = None) -> Any:
        env = without(env, self.unwraps)
        present = names_in(env) if self.skips_present_wrappers else set()
        for wrapper in self.wrappers:
            if wrapper.name not in present - _ADDED_BY_GYMNASIUM:
                env = wrapper.around(env)
        return without_normalisers(env, removal or Removal()) if self.removes_normalisers else env


class AgentView:
    """What one agent's observations become: first with their mask, then preprocessed."""

    def __init__(self, agent: AgentSpaces, preparation: Preparation) -> None:
        self._source = source = preparation.mask_source
        has_own_mask = masks.find(agent.observation, agent.action) is not None
        self.mask_size = masks.size_for(agent.action) if source and not has_own_mask else 0
        self.raw_space: Space = agent.observation
        """What a served model takes."""
        if source and self.mask_size:
            self.raw_space = masks.space_with_mask(agent.observation, self.mask_size, source)
        self.preprocessor = None
        prepared = self.raw_space
        if preparation.preprocess:
            self.preprocessor = Preprocessor(preparation.preprocess, self.raw_space)
            prepared = self.preprocessor.prepared_space(self.raw_space)
        self.spaces = AgentSpaces(prepared, agent.action)

    def with_mask(self, observation: Any, mask: Any) -> Any:
        if not (self._source and self.mask_size):
            return observation
        return masks.with_mask(
            observation, mask_sources.checked(mask, self.mask_size, self._source)
        )

    def preprocessed(self, raw: Any, before: Sequence[Array] | None) -> tuple[Any, list[Any]]:
        """Also gives what the next call takes as `before`. Raises `InputError`."""
        assert self.preprocessor
        changed = self.preprocessor.by_leaf
        columns = [
            leaf.read(part, name)[np.newaxis] if index in changed else part
            for index, (leaf, part, name) in enumerate(
                spaces.split(self.raw_space, raw, "observation")
            )
        ]
        columns = self.preprocessor.apply(columns, before)
        parts = [own[0] if index in changed else own for index, own in enumerate(columns)]
        return spaces.join(self.raw_space, parts), columns
