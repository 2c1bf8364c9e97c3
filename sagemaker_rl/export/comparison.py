"""Checks that the graphs act as RLlib does, from the raw observation to the env's action."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns

from sagemaker_rl.export.reference_runner import EPISODE_STEPS, ReferenceRunner
from sagemaker_rl.export.traceable_policy import Q_VALUES, network_output
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.same_actions import Mismatch, check_prediction
from sagemaker_rl.model.spaces import Array


def compare(reference: ReferenceRunner, graphs: Mapping[str, Graph]) -> int:
    """Returns the number of observations that each policy was compared on."""
    seen: dict[str, list[Array | None]] = {policy: [] for policy in graphs}
    for policy, graph in graphs.items():
        is_q_network = graph.entry.parameters_output == Q_VALUES
        _record_parameters(reference.module(policy), is_q_network, seen[policy])
    count = max(map(len, reference.recording.values()))
    for _ in range(math.ceil(count / EPISODE_STEPS)):
        reference.runner.sample(num_episodes=1, explore=False)
        for agent, policy in reference.algorithm_spec.agent_policies.items():
            played = [
                (observations[agent], actions[agent])
                for observations, actions in reference.replay.played
            ]
            _compare_episode(policy, graphs[policy], played, seen[policy][: len(played)])
            seen[policy].clear()
    return count


def _record_parameters(module: Any, is_q_network: bool, seen: list[Array | None]) -> None:
    forward = module._forward_inference

    def recording(batch: Any, **options: Any) -> Any:
        with torch.no_grad():
            output = forward(batch, **options)
            source = network_output(module, batch, True) if is_q_network else output
            parameters = source.get(Columns.ACTION_DIST_INPUTS)
        seen.append(None if parameters is None else parameters.numpy().ravel())
        return output

    module._forward_inference = recording


def _compare_episode(
    policy: str, graph: Graph, played: list[tuple[Any, Any]], parameters: list[Array | None]
) -> None:
    who = f"The graph of the policy '{policy}'"
    rows = [spaces.read(graph.entry.observation_space, observation) for observation, _ in played]
    expected = []
    for (_, action), step_parameters in zip(played, parameters, strict=True):
        parts = [part for _, part, _ in spaces.split(graph.entry.action_space, action, "")]
        expected.append(Prediction(parts, step_parameters, state=None, log_probabilities=None))
    states: list[Any] = [None]
    for row, wanted in zip(rows, expected, strict=True):
        batch_of_one = [part[np.newaxis] for part in row]
        single = graph.run(batch_of_one, graph.read_states(states[-1:]), None).row(0)
        check_prediction(who, "RLlib", graph, single, wanted)
        states.append(single.state)
    columns = [np.stack(column) for column in zip(*rows, strict=True)]
    batch = graph.run(columns, graph.read_states(states[:-1]), None)
    if any(len(part) != len(rows) for part in batch.action_parts):
        raise Mismatch(f"{who} has a fixed batch size.")
    for index, wanted in enumerate(expected):
        check_prediction(f"{who}, on a batch,", "RLlib", graph, batch.row(index), wanted)
