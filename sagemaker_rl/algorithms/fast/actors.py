"""Chooses a batch of actions from a module's weights, with the algorithm's own exploration."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.fast.dense import Head, can_mirror
from sagemaker_rl.algorithms.fast.distributions import distribution
from sagemaker_rl.algorithms.modules import RANDOM_STEPS
from sagemaker_rl.experience import Array
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.sampling import SQUASHED_LOG_STD


def choice_counts(action_space: Any) -> list[int] | None:
    """How many values each part of the action can take. None for real numbers."""
    if hasattr(action_space, "nvec"):
        return list(map(int, action_space.nvec))
    return [int(action_space.n)] if hasattr(action_space, "n") else None


def mask_out(scores: Array, observations: Array, mask_size: int) -> Array:
    """Both have a row for each sample. The mask is the end of the observation."""
    return np.where(observations[:, -mask_size:] < 0.5, np.float32(MASKED_OUT), scores) if mask_size else scores


class Actor:
    def __init__(self, module: Any, config: Any, random: np.random.Generator) -> None:
        self.module, self.config, self.random = module, config, random
        self._mask_size = module.model_config.get("action_mask_size") or 0
        self._random_steps = module.model_config.get(RANDOM_STEPS, 0) if config.explore else 0
        self._device = next(module.parameters()).device
        parts = self.layers()
        self._network: Callable[[Array], Array] = self._with_torch
        if parts and can_mirror(*parts):
            self._dense, self._network = Head(*parts), self._with_numpy

    def act(self, observations: Array, steps: int, envs: Sequence[int]) -> tuple[Array, Array]:
        """The actions for `envs`, and the network's outputs. `steps` is how many all runners have taken so far."""
        outputs = self._network(observations)
        if steps < self._random_steps:
            return self._at_random(outputs), outputs
        return self.explore(outputs, steps, envs) if self.config.explore else self.best(outputs), outputs

    def begin_episode(self, env: int) -> None:
        """For exploration that has a state."""

    def _at_random(self, outputs: Array) -> Array:
        if shape := self.module.action_space.shape:
            return self.random.uniform(-1, 1, (len(outputs), *shape)).astype(np.float32)
        actions: Array = np.where(outputs > MASKED_OUT, self.random.random(outputs.shape), -1).argmax(axis=1)
        return actions

    def layers(self) -> tuple[Any, ...]:
        """The encoder and the head that give the outputs, if nothing else is between them and an action."""
        raise NotImplementedError

    def best(self, outputs: Array) -> Array:
        raise NotImplementedError

    def explore(self, outputs: Array, steps: int, envs: Sequence[int]) -> Array:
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
                self.torch_outputs({Columns.OBS: torch.from_numpy(observations).to(self._device)}).cpu().numpy()
            )
        return outputs


class StochasticActor(Actor):
    def __init__(self, module: Any, config: Any, random: np.random.Generator) -> None:
        super().__init__(module, config, random)
        self._counts = choice_counts(module.action_space)
        self._parts = list(itertools.pairwise([0, *itertools.accumulate(self._counts or [])]))

    def layers(self) -> tuple[Any, ...]:
        encoders = self.module.encoder
        return encoders.encoder if encoders.config.shared else encoders.actor_encoder, self.module.pi

    def best(self, outputs: Array) -> Array:
        if self._counts is None:
            return outputs[:, : outputs.shape[1] // 2]
        if not self.module.action_space.shape:
            return outputs.argmax(axis=1)
        return np.stack([outputs[:, start:stop].argmax(axis=1) for start, stop in self._parts], axis=1)

    def explore(self, outputs: Array, steps: int, envs: Sequence[int]) -> Array:
        if self._counts is not None:
            return self.best(outputs + self.random.gumbel(size=outputs.shape))
        mean, log_std = self.best(outputs), outputs[:, outputs.shape[1] // 2 :]
        return mean + np.exp(log_std) * self.random.standard_normal(mean.shape, np.float32)

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        logp, _ = distribution(outputs.T, self._counts).log_probability(actions.reshape(len(actions), -1).T)
        return {Columns.ACTION_DIST_INPUTS: outputs, Columns.ACTION_LOGP: logp}


class SquashedActor(Actor):
    def layers(self) -> tuple[Any, ...]:
        return self.module.pi_encoder, self.module.pi

    def best(self, outputs: Array) -> Array:
        return np.tanh(outputs[:, : outputs.shape[1] // 2])

    def explore(self, outputs: Array, steps: int, envs: Sequence[int]) -> Array:
        size = outputs.shape[1] // 2
        std = np.exp(outputs[:, size:].clip(*SQUASHED_LOG_STD))
        return np.tanh(outputs[:, :size] + std * self.random.standard_normal(std.shape, np.float32))

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        return {Columns.ACTION_DIST_INPUTS: outputs}


class GreedyActor(Actor):
    """Epsilon-greedy."""

    def __init__(self, module: Any, config: Any, random: np.random.Generator) -> None:
        super().__init__(module, config, random)
        schedule = config.epsilon if isinstance(config.epsilon, list | tuple) else [(0, config.epsilon)]
        self._epsilon_steps, self._epsilons = np.array(schedule, np.float64).T.copy()

    def layers(self) -> tuple[Any, ...]:
        # A dueling network adds the same to every action's advantage, so that alone ranks them.
        return (self.module.encoder, self.module.af) if self.module.num_atoms == 1 else ()

    def torch_outputs(self, batch: dict[str, torch.Tensor]) -> Any:
        with self.module.noise() if self.config.explore else contextlib.nullcontext():
            return self.module.compute_q_values(batch)[QF_PREDS].clamp(min=MASKED_OUT)

    def best(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def explore(self, outputs: Array, steps: int, envs: Sequence[int]) -> Array:
        explores = self.random.random((len(outputs), 1)) < np.interp(steps, self._epsilon_steps, self._epsilons)
        if explores.any():
            outputs = np.where(explores & (outputs > MASKED_OUT), self.random.random(outputs.shape), outputs)
        return self.best(outputs)
