"""Which policy plays each agent of an env."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.exploring_policy import Exploring, ExploringPolicy
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model


class Player(Protocol):
    def act(self, observation: Any) -> Any: ...


class Script(Protocol):
    def rule_of(self, policy: str, agent: AgentSpaces | None) -> Player: ...


class Lineup:
    def __init__(
        self, model: Model, adapter: EnvAdapter, script: Script | None, exploring: Exploring
    ) -> None:
        self._model = model
        self._adapter = adapter
        self._script = script
        self._exploring = exploring
        known = model.manifest.env_setup.agent_policies or {}
        self.policies = list(dict.fromkeys([*model.graphs, *known.values()]))
        """Those without a graph are scripted."""

    def policy_of(self, agent: Any) -> str:
        return self._model.manifest.env_setup.policy_of(agent, self.policies)

    def new_player(self, agent: Any, generator: np.random.Generator) -> Player:
        """For one episode."""
        policy = self.policy_of(agent)
        if policy in self._model.graphs:
            return ExploringPolicy(self._graph_for(policy, agent), self._exploring, generator)
        if self._script is None:
            raise UserError(
                f"The agent {agent!r} is played by the scripted policy '{policy}', which the model "
                "does not hold. Give the training script with --script."
            )
        return self._script.rule_of(policy, self._adapter.spaces_of(agent))

    def _graph_for(self, policy: str, agent: Any) -> Graph:
        graph = self._model.graphs[policy]
        env_spaces = self._adapter.spaces_of(agent)
        # An old multi-agent env's own spaces may be placeholders, which the script replaced.
        if env_spaces is None or self._adapter.is_multi_agent:
            return graph
        if mismatch := env_spaces.mismatch(graph.entry.observation_space, graph.entry.action_space):
            raise UserError(
                f"The env's {mismatch.name} space is {mismatch.found}, but the model was trained "
                f"on {mismatch.expected} in {self._model.manifest.env}. Give the env that it was "
                "trained in."
            )
        return graph
