"""Plays an env for a few steps, and keeps its observations as it gave them."""

from __future__ import annotations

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
        actions = {
            agent: LegalActions(self.agents[agent]).draw(step.observations[agent], self._random)
            for agent in step.agents_to_act
        }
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
        """Says why, if there is one that cannot be used."""
        method = mask_sources.method_of(self._adapter.layers())
        for agent in step.agents_to_act:
            own = self.agents[agent]
            size = masks.size_for(own.action)
            if not size or masks.find(own.observation, own.action):
                continue
            source = mask_sources.METHOD if method else mask_sources.INFO
            problem = None
            try:
                mask = self._mask_from(method, agent) if method else self._mask_in(step, agent)
                if mask is None:
                    continue
                mask_sources.checked(mask, size, source)
            except UserError as error:
                problem = str(error)
            self._seeks_mask = False
            if problem := problem or self._obstacle(agent):
                self.notices.append(f"Warning: the env's action mask is not applied. {problem}")
                return None
            return source
        return None

    def _mask_from(self, method: Callable[[], Any], agent: Any) -> Any:
        try:
            with self._adapter.folder:
                mask = method()
        except TypeError as error:
            raise UserError(f"`{mask_sources.METHOD}` must take no argument: {error}.") from None
        if self._adapter.is_multi_agent and not isinstance(mask, dict):
            raise UserError(f"`{mask_sources.METHOD}` must give a dictionary by agent.")
        if isinstance(self._adapter, VectorAdapter):
            return mask[0]
        return mask.get(agent) if self._adapter.is_multi_agent else mask

    def _mask_in(self, step: Step, agent: Any) -> Any:
        if isinstance(self._adapter, VectorAdapter):
            rows = mask_sources.in_info(self._adapter.info)
            return None if rows is None else rows[0]
        return mask_sources.in_info(step.infos.get(agent))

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
