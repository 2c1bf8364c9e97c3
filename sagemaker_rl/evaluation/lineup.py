"""Which policy plays each agent of an env."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.envs.held_wrappers import HOLDABLE, Held
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.envs.wrappers import Wrapper, names_in, require_wrappers, stack_of
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.exploring_policy import Exploring, ExploringPolicy
from sagemaker_rl.job.log import warn
from sagemaker_rl.model import masks
from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model
from sagemaker_rl.model.manifest import IN_GRAPH
from sagemaker_rl.model.spaces import Leaf, Space, leaves

_THE_MODEL = "the model"


class Player(Protocol):
    def act(self, observation: Any) -> Any: ...


class Script(Protocol):
    def rule_of(self, policy: str, agent: AgentSpaces | None) -> Player: ...


NewPlayer = Callable[[EnvAdapter, Any, LegalActions, np.random.Generator], Player]


@dataclass(frozen=True)
class Lineup:
    model: Model
    script: Script | None = None
    exploring: Exploring = field(default_factory=Exploring)
    rule: NewPlayer | None = None
    """Plays in the place of the model's networks."""
    model_name: str = _THE_MODEL
    _compared: set[str] = field(default_factory=set, compare=False)

    @cached_property
    def policies(self) -> list[str]:
        """Those without a graph are scripted."""
        known = self.model.manifest.env_setup.agent_policies or {}
        return list(dict.fromkeys([*self.model.graphs, *known.values()]))

    def policy_of(self, agent: Any) -> str:
        return self.model.manifest.env_setup.policy_of(agent, self.policies)

    def new_player(self, adapter: EnvAdapter, agent: Any, generator: np.random.Generator) -> Player:
        """For one episode."""
        policy = self.policy_of(agent)
        if policy not in self.model.graphs:
            return self._scripted_player(adapter, agent, policy)
        held = self._wrappers_to_apply(adapter)
        graph = self.model.graphs[policy] if held else self._graph_for(adapter, agent, policy)
        if self.rule is None:
            player: Player = ExploringPolicy(graph, self.exploring, generator)
            if held:
                player = _BehindWrappers(player, held, graph.entry.observation_space)
            space = _space_with_needless_mask(adapter, agent, graph)
            return player if space is None else _WithoutMask(player, space)
        trained = AgentSpaces(graph.entry.observation_space, graph.entry.action_space)
        legal = LegalActions((adapter.spaces_of(agent) if held else None) or trained)
        return self.rule(adapter, agent, legal, generator)

    def _wrappers_to_apply(self, adapter: EnvAdapter) -> Held | None:
        """For a model with wrappers outside its graph, in the env of one that holds them."""
        setup = self.model.manifest.env_setup
        present = names_in(adapter.env)
        classes = [type(layer).__name__ for layer in stack_of(adapter.env)]
        outside = [own["name"] for own in setup.wrappers if not own.get(IN_GRAPH)]
        if twice := [own for own in setup.held_wrappers if classes.count(own) > outside.count(own)]:
            raise UserError(
                f"The env has the wrapper {twice[0]}, whose work {self.model_name} does itself. "
                "Swap the model and the baseline."
            )
        missing = [name for name in setup.expected_wrappers if name not in present]
        stored = filter(None, map(Wrapper.from_stored, setup.wrappers))
        ours = [own for own in stored if own.name in missing and own.name in HOLDABLE]
        others = [name for name in missing if name not in {own.name for own in ours}]
        if self.model_name == _THE_MODEL:  # Its env is the one that the user has named.
            others = [own["name"] for own in setup.wrappers if own["name"] in HOLDABLE & {*others}]
        require_wrappers(others, self.model_name)
        return Held.around(adapter.env, ours) if ours else None

    def _scripted_player(self, adapter: EnvAdapter, agent: Any, policy: str) -> Player:
        if self.script is None:
            raise UserError(
                f"The agent {agent!r} is played by the scripted policy '{policy}', which "
                f"{self.model_name} does not hold. Give the training script with --script."
            )
        return self.script.rule_of(policy, adapter.spaces_of(agent))

    def _graph_for(self, adapter: EnvAdapter, agent: Any, policy: str) -> Graph:
        graph = self.model.graphs[policy]
        env_spaces = adapter.spaces_of(agent)
        if env_spaces is None:
            return graph
        if space := _space_with_needless_mask(adapter, agent, graph):
            env_spaces = AgentSpaces(masks.own_space(space), env_spaces.action)
        mismatch = env_spaces.mismatch(graph.entry.observation_space, graph.entry.action_space)
        if mismatch is None:
            self._compare_ranges(env_spaces, graph, policy)
        # An old multi-agent env's own spaces may be placeholders, which the script replaced.
        elif not adapter.is_multi_agent:
            raise UserError(
                f"The env's {mismatch.name} space is {mismatch.found}, but {self.model_name} was "
                f"trained on {mismatch.expected} in {self.model.manifest.env}. Give the env that "
                "it was trained in."
            )
        return graph

    def _compare_ranges(self, env_spaces: AgentSpaces, graph: Graph, policy: str) -> None:
        """A network of the right size may still mean other values."""
        if policy in self._compared:
            return
        self._compared.add(policy)
        for what, found, trained in (
            ("observation", env_spaces.observation, graph.entry.observation_space),
            ("action", env_spaces.action, graph.entry.action_space),
        ):
            for (_, own), (_, leaf) in zip(leaves(found), leaves(trained), strict=True):
                is_box = leaf.kind == "box"
                is_inside = _lies_in(leaf, own)
                if (is_inside and _lies_in(own, leaf)) or (is_box and what == "observation"):
                    continue
                difference = (
                    f"env's {what}s go from {_range_of(own)}, but {self.model_name} was trained "
                    f"on {_range_of(leaf)}"
                )
                if not (is_box and is_inside):
                    raise UserError(f"The {difference}. Give the env that it was trained in.")
                warn(f"the {difference}, and keeps to those.", sys.stderr)


def _lies_in(one: Leaf, other: Leaf) -> bool:
    first, second = (ActionPart(leaf, normalize=False, clip=True).bounds for leaf in (one, other))
    return bool((first[0] >= second[0]).all() and (first[1] <= second[1]).all())


def _range_of(leaf: Leaf) -> str:
    return "{low} to {high}".format(**leaf.to_json())


def _space_with_needless_mask(adapter: EnvAdapter, agent: Any, graph: Graph) -> Space | None:
    """A baseline may have been trained without the mask that the env gives for the model."""
    if masks.is_added(graph.entry.observation_space) or not (own := adapter.spaces_of(agent)):
        return None
    return own.observation if masks.is_added(own.observation) else None


@dataclass(frozen=True)
class _BehindWrappers:
    player: Player
    held: Held
    space: Space

    def act(self, observation: Any) -> Any:
        return self.held.action(self.player.act(self.held.observation(self.space, observation)))


@dataclass(frozen=True)
class _WithoutMask:
    player: Player
    space: Space

    def act(self, observation: Any) -> Any:
        return self.player.act(masks.own_observation(self.space, observation))
