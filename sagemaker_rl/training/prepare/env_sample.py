"""Plays an env for a few steps, and keeps its observations as it gave them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.rllib.multi_agent import declared_spaces
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs import mask_sources
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.checks import bad_observation, read_observation, read_rewards
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.envs.multi_agent import prepared
from sagemaker_rl.envs.preparation import AgentView, Preparation
from sagemaker_rl.envs.vector import VectorAdapter
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array, Space
from sagemaker_rl.training.prepare import env_preparation, precision
from sagemaker_rl.training.prepare.wrapper_watch import WrapperWatch

_STEPS_TO_MEET_AGENTS = 100
_STEPS_TO_LOOK_CLOSER = 60
_STEPS_BETWEEN_RESETS = 15
_MOST_S_TO_LOOK_CLOSER = 3.0


class EnvSample:
    def __init__(
        self, plan: Plan, adapter: EnvAdapter, watch: WrapperWatch, adds_mask: bool
    ) -> None:
        self.agents: dict[Any, AgentSpaces] = {}
        """As the env declares them, with any mask that it gives apart."""
        self.parts: dict[Any, list[list[Array]]] = {}
        """By agent, the leaves of each observation, in the types that they came in."""
        self.most_at_once = 1
        self.mask_source: str | None = None
        self.notices: list[str] = []
        self._plan = plan
        self._adapter = adapter
        self._watch = watch
        self._adds_mask = adds_mask
        self._seeks_mask = plan.option("use_action_mask") is not False
        self._looks_closer = False
        self._random = np.random.default_rng(0)
        step = self._reset()
        for _ in range(1 if adapter.possible_agents() else _STEPS_TO_MEET_AGENTS):
            step = self._step(step)
        ends_at = time.monotonic() + _MOST_S_TO_LOOK_CLOSER
        for count in range(1, _STEPS_TO_LOOK_CLOSER):
            if not self._looks_closer or time.monotonic() > ends_at:
                break
            step = self._step(step) if count % _STEPS_BETWEEN_RESETS else self._reset()

    def of_all_like(self, agent: Any) -> list[list[Array]]:
        """The observations of every agent whose space has the same form."""
        form = spaces.summary(self.agents[agent].observation)
        alike = [own for own in self.parts if spaces.summary(self.agents[own].observation) == form]
        return [parts for own in alike for parts in self.parts[own]]

    def space_of_all_like(self, agent: Any) -> Space:
        space = self.agents[agent].observation
        for parts in self.of_all_like(agent):
            space = precision.with_room_for_fractions(space, parts)
        return space

    def _reset(self) -> Step:
        with deadline("The env's first reset", self._plan.launcher.startup_timeout_s):
            return self._meet(self._adapter.reset())

    def _step(self, step: Step) -> Step:
        actions = random_actions(
            self._adapter, step, lambda agent: LegalActions(self.agents[agent]), self._random
        )
        with deadline("Training stalled: a step of the env", self._plan.launcher.stall_timeout_s):
            adapter = self._adapter
            return self._meet(adapter.reset() if step.has_ended() else adapter.step(actions))

    def _meet(self, step: Step) -> Step:
        adapter = self._adapter
        self._watch.compare()
        for agent in (*adapter.possible_agents(), *step.observations):
            if agent not in self.agents:
                self.agents[agent] = spaces_of(agent, adapter, self._plan, self.mask_source)
        if self._seeks_mask and (source := self._find_mask(step)):
            return self._begin_again_with_mask(source)
        read_rewards(adapter, step)
        for agent, observation in step.observations.items():
            self.parts.setdefault(agent, []).append(self._checked_parts(agent, observation))
        self.most_at_once = max(self.most_at_once, len(step.agents_to_act))
        return step

    def _checked_parts(self, agent: Any, observation: Any) -> list[Array]:
        space = self.agents[agent].observation
        try:
            pieces = spaces.split(space, observation, "observation")
            parts = [leaf.as_array(part, name).copy() for leaf, part, name in pieces]
        except InputError as error:
            raise bad_observation(self._adapter, agent, error) from None
        widened = precision.with_room_for_fractions(space, parts)
        read_observation(self._adapter, agent, widened, observation)
        self._looks_closer |= precision.deserves_a_closer_look(space, parts)
        return parts

    def _find_mask(self, step: Step) -> str | None:
        """Refuses one that cannot be used."""
        for agent in step.agents_to_act:
            own = self.agents[agent]
            size = masks.size_for(own.action)
            if not size or masks.find(own.observation, own.action):
                continue
            try:
                source, mask = _mask_apart(self._adapter, step, agent, size)
            except UserError as error:
                raise mask_sources.unapplied(str(error)) from None
            if mask is None:
                continue
            if obstacle := self._obstacle(agent):
                raise mask_sources.unapplied(obstacle)
            self._seeks_mask = False
            return source
        return None

    def _obstacle(self, agent: Any) -> str | None:
        if env_preparation.has_own_network(self._plan):
            return "A network of your own must find it in the observation, and apply it itself."
        if not self._adds_mask:
            return "The checkpoint or the logged data has none."
        if self._adapter.spaces_of(agent) is None:
            return "The env must give each agent's spaces itself."
        return None

    def _begin_again_with_mask(self, source: str) -> Step:
        self.mask_source = source
        self.agents = {}
        self.parts = {}
        self._adapter = prepared(self._adapter, Preparation(mask_source=source))
        self.notices.append(
            f"The action mask from the env's `{source}` is applied, so the model takes it as "
            f"`{spaces.MASK_KEY}` beside each observation."
        )
        return self._meet(self._adapter.reset())


def random_actions(
    adapter: EnvAdapter,
    step: Step,
    legal_of: Callable[[Any], LegalActions],
    random: np.random.Generator,
) -> dict[Any, Any]:
    """They keep to a mask that the env gives apart, even if the policy is not to take it."""
    actions = {}
    for agent in step.agents_to_act:
        legal = legal_of(agent)
        mask = None
        if legal.mask_size and not legal.mask_path:
            # After an error it is no mask, and `use_action_mask` is off.
            with contextlib.suppress(UserError):
                _, mask = _mask_apart(adapter, step, agent, legal.mask_size)
        actions[agent] = legal.draw(step.observations[agent], random, mask)
    return actions


def _mask_apart(adapter: EnvAdapter, step: Step, agent: Any, size: int) -> tuple[str, Array | None]:
    """Its source, and the mask if the env gives one."""
    is_vector = isinstance(adapter, VectorAdapter)
    if method := mask_sources.method_of(adapter.layers()):
        source = mask_sources.METHOD
        try:
            with adapter.folder:
                mask = method()
        except TypeError as error:
            raise UserError(f"`{source}` must take no argument: {error}.") from None
        if adapter.is_multi_agent and not isinstance(mask, dict):
            raise UserError(f"`{source}` must give a dictionary by agent.")
        mask = mask.get(agent) if adapter.is_multi_agent else mask
    else:
        source = mask_sources.INFO
        info = adapter.info if isinstance(adapter, VectorAdapter) else step.infos.get(agent)
        mask = mask_sources.in_info(info)
    if is_vector and mask is not None:
        mask = mask[0]
    return source, None if mask is None else mask_sources.checked(mask, size, source)


def spaces_of(agent: Any, adapter: EnvAdapter, plan: Plan, mask_source: str | None) -> AgentSpaces:
    """Those that the script declares for the agent's policy win over the env's."""
    if declared := declared_spaces(plan, agent) if adapter.is_multi_agent else None:
        return AgentView(declared, Preparation(mask_source=mask_source)).spaces
    if found := adapter.spaces_of(agent):
        return found
    raise UserError(
        f"The env gives no spaces for its agent {agent!r}. Set its `observation_spaces` and "
        "`action_spaces` by agent."
    )
