"""What `get_agent_class` gives. 2019 scripts restore, act with and export a model through it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sagemaker_rl.compat import old_script
from sagemaker_rl.errors import UserError
from sagemaker_rl.export import saved_model
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model, load_model
from sagemaker_rl.model.policy import Policy
from sagemaker_rl.training.publishing.publisher import Publisher


class RestoredAgent:
    """It acts through the ONNX graph, so it needs no env and no config."""

    def __init__(self, config: Any = None, env: Any = None, **_: Any) -> None:
        self.config = config
        self._explores = not isinstance(config, Mapping) or bool(config.get("explore", True))
        self._model: Model | None = None
        self._policies: dict[str | None, Policy] = {}

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        # While a job publishes, its model has no manifest yet.
        self._model = None if Publisher.active else load_model(checkpoint_path)

    def compute_action(
        self, observation: Any, policy_id: str | None = None, explore: bool | None = None
    ) -> Any:
        """For a 2019 script, a stochastic policy samples unless told otherwise, as it did then."""
        graph = self._graph(policy_id)
        if policy_id not in self._policies:
            self._policies[policy_id] = Policy(graph)
        if explore is None:
            is_stochastic = graph.entry.parameters_output == "action_dist_inputs"
            explore = old_script.is_running() and is_stochastic and self._explores
        return self._policies[policy_id].act(observation, deterministic=not explore)

    compute_single_action = compute_action

    def export_policy_model(self, export_dir: str | os.PathLike[str]) -> None:
        if self._model is None:
            _publisher().write_saved_model(Path(export_dir))
            return
        examples = {
            policy: [spaces.example(graph.entry.observation_space)]
            for policy, graph in self._model.graphs.items()
        }
        saved_model.export(self._model.graphs, examples, Path(export_dir), mode=True)

    def stop(self) -> None:
        self._policies.clear()

    def _graph(self, policy_id: str | None) -> Graph:
        if self._model:
            return self._model.graph(policy_id)
        graphs = _publisher().graphs
        return graphs[policy_id or next(iter(graphs))]


def _publisher() -> Publisher:
    if Publisher.active is None:
        raise UserError(
            "The agent has no policy yet. Call its `restore` with a model folder first."
        )
    return Publisher.active
