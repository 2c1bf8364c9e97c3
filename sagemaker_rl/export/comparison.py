"""Checks that the graphs act as RLlib does, from the raw observation to the env's action."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.envs.mask_sources import unapplied
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.errors import InputError
from sagemaker_rl.export.reference_runner import EPISODE_STEPS, ReferenceRunner
from sagemaker_rl.export.traceable_policy import Q_VALUES, network_output
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.policy import Policy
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
            held = reference.algorithm_spec.policies[policy].held
            played = [
                (observations[agent], held.action(actions[agent]))
                for observations, actions in reference.replay.played
            ]
            _compare_episode(policy, graphs[policy], played, seen[policy][: len(played)])
            seen[policy].clear()
    return count


def check_own_masks(algorithm_spec: AlgorithmSpec, graphs: Mapping[str, Graph]) -> None:
    """A whole model of the user's must apply the mask itself, so it is given a few to try."""
    for policy, graph in graphs.items():
        encoding = algorithm_spec.policies[policy].encoding
        legal = LegalActions(AgentSpaces(graph.entry.observation_space, graph.entry.action_space))
        if encoding.style is Style.DEFAULT or not (encoding.applies_mask and legal.mask_path):
            continue
        space = graph.entry.observation_space
        for only in (0, -1):
            mask = np.concatenate(
                [np.arange(n) == only % n for n in masks.counts_of(graph.entry.action_space)]
            )
            parts = [
                mask.reshape(leaf.shape).astype(leaf.graph_dtype)
                if path == legal.mask_path
                else leaf.example()
                for path, leaf in spaces.leaves(space)
            ]
            observation = spaces.join(space, parts)
            action = Policy(graph).act(observation)
            try:
                legal.checked(observation, action)
            except InputError as error:
                raise unapplied(
                    f"A whole model of your own must apply it itself, and yours does not: {error} "
                    "Add a very low number to each masked score, or give `model.encoder` instead."
                ) from None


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
