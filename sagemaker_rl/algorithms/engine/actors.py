"""Chooses a batch of actions from a module's weights, with the algorithm's own exploration."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Head, can_mirror
from sagemaker_rl.algorithms.networks.modules import RANDOM_STEPS
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.exploration import EpsilonGreedy, Exploration, Sampling, SquashedSampling


def choice_counts(action_space: Any) -> list[int] | None:
    """How many values each part of the action can take. None for real numbers."""
    if hasattr(action_space, "nvec"):
        return list(map(int, action_space.nvec))
    return [int(action_space.n)] if hasattr(action_space, "n") else None


def mask_out(scores: Array, observations: Array, mask_size: int) -> Array:
    """Both have a row for each sample. The mask is the end of the observation."""
    return (
        np.where(observations[:, -mask_size:] < 0.5, np.float32(MASKED_OUT), scores)
        if mask_size
        else scores
    )


class Actor:
    def __init__(self, module: Any, config: Any, random: np.random.Generator) -> None:
        self.module = module
        self.config = config
        self.random = random
        self._mask_size = module.model_config.get("action_mask_size") or 0
        self._device = next(module.parameters()).device
        space = module.action_space
        random_steps = module.model_config.get(RANDOM_STEPS, 0)
        self.exploration = self.make_exploration(
            list(space.shape), choice_counts(space), config.explore, random_steps
        )
        parts = self.layers()
        self._network: Callable[[Array], Array] = self._with_torch
        if parts and can_mirror(*parts):
            self._dense = Head(*parts)
            self._network = self._with_numpy

    def act(self, observations: Array, steps: int, envs: Sequence[int]) -> tuple[Array, Array]:
        """The actions for `envs`, and the network's outputs.

        `steps` is how many all runners have taken so far.
        """
        outputs = self._network(observations)
        return self.exploration.act(outputs, steps, envs, self.random), outputs

    def make_exploration(self, *common: Any) -> Exploration:
        """`common` are the fields that every kind of exploration has."""
        raise NotImplementedError

    def layers(self) -> tuple[Any, ...]:
        """The encoder and the head that give the outputs, if nothing else is between them and an
        action.
        """
        raise NotImplementedError

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        """What callbacks find in an episode's `extra_model_outputs`."""
        return {}

    def torch_outputs(self, batch: dict[str, torch.Tensor]) -> Any:
        return self.module.forward_inference(batch)[Columns.ACTION_DIST_INPUTS]

    def _with_numpy(self, observations: Array) -> Array:
        return mask_out(self._dense.forward(observations.T).T, observations, self._mask_size)

    def _with_torch(self, observations: Array) -> Array:
        with torch.no_grad():
            outputs: Array = (
                self.torch_outputs({Columns.OBS: torch.from_numpy(observations).to(self._device)})
                .cpu()
                .numpy()
            )
        return outputs


class StochasticActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        return Sampling(*common)

    def layers(self) -> tuple[Any, ...]:
        encoders = self.module.encoder
        return (
            encoders.encoder if encoders.config.shared else encoders.actor_encoder,
            self.module.pi,
        )

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        logp = self.exploration.log_probabilities(outputs, actions, 0).astype(np.float32)
        return {Columns.ACTION_DIST_INPUTS: outputs, Columns.ACTION_LOGP: logp}


class SquashedActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        return SquashedSampling(*common)

    def layers(self) -> tuple[Any, ...]:
        return self.module.pi_encoder, self.module.pi

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        return {Columns.ACTION_DIST_INPUTS: outputs}


class GreedyActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        epsilon = self.config.epsilon
        return EpsilonGreedy(
            *common, epsilon if isinstance(epsilon, list | tuple) else [(0, epsilon)]
        )  # type: ignore[call-arg]

    def layers(self) -> tuple[Any, ...]:
        # A dueling network adds the same to every action's advantage, so that alone ranks them.
        return (self.module.encoder, self.module.af) if self.module.num_atoms == 1 else ()

    def torch_outputs(self, batch: dict[str, torch.Tensor]) -> Any:
        with self.module.noise() if self.config.explore else contextlib.nullcontext():
            return self.module.compute_q_values(batch)[QF_PREDS].clamp(min=MASKED_OUT)
