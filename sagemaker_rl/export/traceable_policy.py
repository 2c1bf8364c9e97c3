"""One policy as a torch module that can be traced, from raw observations to env actions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch import torch_distribution as distributions

from sagemaker_rl.algorithms.networks.distributions import SquashedGaussian
from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, is_one_hot
from sagemaker_rl.envs.preprocess import ArrayLibrary
from sagemaker_rl.export import traceable_wrappers
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import MASKED_OUT, ActionMap, ActionPart
from sagemaker_rl.model.spaces import Array, Leaf

Q_VALUES = "q_values"
DISTRIBUTION_INPUTS = "action_dist_inputs"
_TORCH = ArrayLibrary(
    constant=torch.tensor,
    cast=lambda tensor, dtype: tensor.to(getattr(torch, dtype.name)),
    floor=torch.floor,
    permute=torch.permute,
    concatenate=lambda tensors, axis: torch.cat(list(tensors), axis),
)
_STANDARD = (
    distributions.TorchCategorical,
    distributions.TorchMultiCategorical,
    distributions.TorchDiagGaussian,
    distributions.TorchMultiDistribution,
)


def distribution_of(module: Any, given: Any = None) -> str | None:
    """The kind of the class that is `given`, or else of the one for inference."""
    given = given or module.get_inference_action_dist_cls()
    # RLlib makes a subclass on the spot to bind the sizes of a MultiDiscrete, Dict or Tuple.
    kind = next(
        base
        for base in given.__mro__
        if base.__module__ != "ray.rllib.core.distribution.distribution"
    )
    if kind in _STANDARD:
        return "standard"
    return "squashed" if kind is SquashedGaussian else None


def network_output(module: Any, batch: dict[str, Any], is_q_network: bool) -> dict[str, Any]:
    """The module's output without exploration. Q-values stand in for distribution inputs."""
    if not is_q_network:
        return dict(module.forward_inference(batch))
    output = dict(module.compute_q_values(batch))
    return {Columns.ACTION_DIST_INPUTS: output.pop(QF_PREDS).clamp(min=MASKED_OUT), **output}


class TraceablePolicy(torch.nn.Module):
    """Takes each observation leaf, then the state.

    Gives each action leaf, the parameters, then the state.

    The state is one vector, held as its difference from the initial state, so that episodes start
    from zeros. The earlier frames of a stack come first in it.
    """

    def __init__(
        self,
        design: PolicyDesign,
        module: Any,
        is_q_network: bool,
        filtering: tuple[Array, Array, float] | None,
    ) -> None:
        super().__init__()
        self.module = module
        self._design = design
        self._is_q_network = is_q_network
        self._filtering = filtering
        self._initial = tree.map_structure(_as_float_tensor, module.get_initial_state())
        self._state_sizes = [part.numel() for part in tree.flatten(self._initial)]
        self._steps = design.preprocessor.by_leaf if design.preprocessor else {}
        self._past_sizes = [
            math.prod(own.past_shape) for own in self._steps.values() if own.frames > 1
        ]
        self._memory_size = sum(self._state_sizes)
        self.state_size = sum(self._past_sizes) + self._memory_size

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        parts = self._wrapped(inputs)
        sizes = [*self._past_sizes, *filter(None, [self._memory_size])]
        states = _columns(inputs[-1], sizes) if sizes else []
        next_states = self._preprocess(parts, iter(states))
        observation = encode(self._design.encoding, parts)
        if self._filtering:
            shift, scale, clip = self._filtering
            observation = normalize(observation, torch.tensor(shift), torch.tensor(scale), clip)
        batch = {Columns.OBS: observation}
        if self._memory_size:
            batch = {
                Columns.OBS: tree.map_structure(lambda part: part.unsqueeze(1), observation),
                Columns.STATE_IN: self._unpack_state(states[-1]),
            }
        output = network_output(self.module, batch, self._is_q_network)
        parameters = output.get(Columns.ACTION_DIST_INPUTS)
        chosen = output.get(Columns.ACTIONS)
        if self._memory_size:
            parameters, chosen = tree.map_structure(_without_time_axis, (parameters, chosen))
        flats = tree.flatten(chosen) if chosen is not None else self._best_actions(parameters)
        results = [
            _to_env(part, flat) for part, flat in zip(self._design.actions, flats, strict=True)
        ]
        if action_map := self._design.action_map:
            part = action_map.raw_part(self._design.served.action)
            results = [_to_env(part, _mapped(action_map, results[0]))]
        if parameters is not None:
            results.append(parameters)
        if self._memory_size:
            next_states.append(self._pack_state(output[Columns.STATE_OUT]))
        if next_states:
            results.append(torch.cat(next_states, dim=1) if len(sizes) > 1 else next_states[0])
        return tuple(results)

    def _wrapped(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """The leaves of what training's env would show."""
        design = self._design
        if design.held.observations is None:
            return list(inputs[: len(design.encoding.leaves)])
        raw = spaces.join(design.served_space, inputs)
        shown = design.held.observation(design.served_space, raw, traceable_wrappers.observation)
        pieces = spaces.split(design.wrapped_space, shown, "observation")
        return [_TORCH.cast(part, leaf.graph_dtype) for leaf, part, _ in pieces]

    def _preprocess(
        self, parts: list[torch.Tensor], pasts: Iterator[torch.Tensor]
    ) -> list[torch.Tensor]:
        """Changes `parts`, and returns what each stack keeps for the next step."""
        kept = []
        for index, steps in self._steps.items():
            past = next(pasts).reshape(-1, *steps.past_shape) if steps.frames > 1 else None
            parts[index] = steps.apply(parts[index], past, _TORCH)
            if steps.frames > 1:
                kept.append(
                    steps.past_of(parts[index].float()).reshape(-1, math.prod(steps.past_shape))
                )
        return kept

    def _pack_state(self, state: Any) -> torch.Tensor:
        pairs = zip(tree.flatten(state), tree.flatten(self._initial), strict=True)
        differences = [(part - initial).reshape(-1, initial.numel()) for part, initial in pairs]
        return torch.cat(differences, dim=1)

    def _unpack_state(self, state: torch.Tensor) -> Any:
        pairs = zip(_columns(state, self._state_sizes), tree.flatten(self._initial), strict=True)
        parts = [flat.reshape(-1, *initial.shape) + initial for flat, initial in pairs]
        return tree.unflatten_as(self._initial, parts)

    def _best_actions(self, parameters: Any) -> list[torch.Tensor]:
        distribution = distribution_of(self.module)
        if distribution is None:
            custom = self.module.get_inference_action_dist_cls().from_logits(parameters)
            best = custom.to_deterministic().sample()
            return list(tree.flatten(best))
        flats = []
        parts = self._design.actions
        by_part = _columns(parameters, [part.width for part in parts])
        for part, part_parameters in zip(parts, by_part, strict=True):
            if part.is_choice:
                choices = [
                    logits.argmax(dim=1) for logits in _columns(part_parameters, part.leaf.counts)
                ]
                flats.append(torch.stack(choices, dim=1) if len(choices) > 1 else choices[0])
            else:
                mean = part_parameters[:, : part.leaf.size]
                flats.append(torch.tanh(mean) if distribution == "squashed" else mean)
        return flats


def _as_float_tensor(array: Any) -> torch.Tensor:
    return torch.as_tensor(array).float()


def _without_time_axis(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.squeeze(1)


def _columns(matrix: torch.Tensor, widths: Sequence[int]) -> list[torch.Tensor]:
    if len(widths) == 1:
        return [matrix]
    ends = np.cumsum(widths).tolist()
    return [matrix[:, end - width : end] for end, width in zip(ends, widths, strict=True)]


def _shaped(batch: torch.Tensor, *shape: int) -> torch.Tensor:
    """Leaves out a reshape that would do nothing: in a small policy each operator counts."""
    return batch if tuple(map(int, batch.shape[1:])) == shape else batch.reshape(-1, *shape)


def normalize(
    observation: torch.Tensor, shift: torch.Tensor, scale: torch.Tensor, clip: float
) -> torch.Tensor:
    """The counterpart of `ObservationFilter`."""
    return ((observation - shift) * scale).clamp(-clip, clip)


def encode(encoding: ObservationEncoding, parts: Sequence[torch.Tensor]) -> Any:
    """The counterpart of `ObservationEncoding.encode`."""
    parts = [_from_origin(leaf, part) for leaf, part in zip(encoding.leaves, parts, strict=True)]
    if encoding.is_unchanged:
        if encoding.filtered:
            parts = [part.float() for part in parts]
        return spaces.join(encoding.agent.observation, parts)
    if encoding.image_shape:
        image = parts[0]
        if not encoding.keeps_bytes:
            image = image.float() * encoding.scale_of(encoding.leaves[0])
        if encoding.channels_first:
            return image.permute(0, 2, 3, 1)
        return image.reshape(-1, *encoding.image_shape)
    vectors = [
        _vector(encoding, leaf, part) for leaf, part in zip(encoding.leaves, parts, strict=True)
    ]
    if encoding.mask_index is not None:
        del vectors[encoding.mask_index]
        allowed = (parts[encoding.mask_index].reshape(-1, encoding.mask_size).float() > 0).float()
        vectors.append(allowed + (allowed.sum(dim=1, keepdim=True) < 0.5).float())
    return vectors[0] if len(vectors) == 1 else torch.cat(vectors, dim=1)


def _from_origin(leaf: Leaf, part: torch.Tensor) -> torch.Tensor:
    if leaf.origin is None:
        return part
    return (part - torch.tensor(leaf.origin.astype(leaf.graph_dtype))).float()


def _vector(encoding: ObservationEncoding, leaf: Leaf, part: torch.Tensor) -> torch.Tensor:
    flat = _shaped(part, leaf.size)
    if not is_one_hot(leaf):
        return flat if leaf.is_float else flat.float() * encoding.scale_of(leaf)
    # For each column of the one-hot vector: the element that it tests, and the value it tests for.
    elements = np.repeat(np.arange(leaf.size), leaf.counts)
    ranges = zip(leaf.low.flat, leaf.counts, strict=True)
    values = np.concatenate([int(low) + np.arange(count) for low, count in ranges])
    return (flat.index_select(1, torch.tensor(elements)) == torch.tensor(values)).float()


def _mapped(action_map: ActionMap, actions: torch.Tensor) -> torch.Tensor:
    """The counterpart of `ActionMap.apply`."""
    if action_map.network_space.kind == "discrete":
        table = action_map.apply(np.arange(math.prod(action_map.bins)))
        return torch.tensor(table, dtype=torch.float32).index_select(0, actions)
    flat = _shaped(actions, action_map.network_space.size).float()
    return flat * torch.tensor(action_map.scale) + torch.tensor(action_map.shift)


def _to_env(part: ActionPart, flat: torch.Tensor) -> torch.Tensor:
    """The counterpart of `ActionPart.rescale` and `ActionPart.to_env`."""
    leaf = part.leaf
    if part.is_choice:
        choices = _shaped(flat if flat.dtype == torch.int64 else flat.long(), *leaf.shape)
        return choices + torch.tensor(leaf.low.astype(np.int64)) if leaf.low.any() else choices
    flat = _shaped(flat, leaf.size)
    low, high = part.bounds
    if part.is_rescaled:
        flat = torch.tensor(low) + (flat + 1) * torch.tensor((high - low) / 2)
    if part.is_clipped:
        # Rounding a float64 bound to float32 must not move it outwards.
        low = np.where(low < leaf.low.ravel(), np.nextafter(low, np.float32(np.inf)), low)
        high = np.where(high > leaf.high.ravel(), np.nextafter(high, np.float32(-np.inf)), high)
        flat = torch.minimum(torch.maximum(flat, torch.tensor(low)), torch.tensor(high))
    return _shaped(flat if leaf.is_float else flat.round().long(), *leaf.shape)
