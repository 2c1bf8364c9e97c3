"""Chooses a batch of actions from a module's weights, with the algorithm's own exploration."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.numpy_mlp.acting import ActingNetwork, can_act
from sagemaker_rl.algorithms.engine.numpy_mlp.layers import mask_out
from sagemaker_rl.algorithms.engine.rllib_episodes import action_rows
from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.algorithms.networks.modules import (
    RANDOM_STEPS,
    TEMPERATURE,
    DQNModule,
    PPOModule,
    noise_of,
)
from sagemaker_rl.algorithms.networks.policy_distribution import choice_counts, factors_of
from sagemaker_rl.algorithms.rllib.scripted import ScriptedModule
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.experience.lanes.interface import Acted
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.exploration import (
    Boltzmann,
    CompositeSampling,
    EpsilonGreedy,
    Exploration,
    Sampling,
    SquashedSampling,
)


class Actor:
    """It keeps each lane's recurrent state."""

    def __init__(self, module: Any, config: Any, random: np.random.Generator) -> None:
        self.module = module
        self.config = config
        self.random = random
        self._mask_size = module.model_config.get("action_mask_size") or 0
        self._device = next(module.parameters()).device
        space = module.action_space
        is_choice = [own.is_choice for own in factors_of(space) for _ in range(own.width)]
        self._scores = np.array(is_choice) if self._mask_size and not all(is_choice) else None
        """Which outputs the mask is for, if the action also has a real part."""
        random_steps = module.model_config.get(RANDOM_STEPS, 0)
        self.exploration = self.make_exploration(
            list(space.shape or ()), choice_counts(space), config.explore, random_steps
        )
        self.memory = Memory.of(module)
        self._states = np.empty((0, len(self.memory.initial) if self.memory else 0), np.float32)
        parts = self.layers()
        is_mirrored = parts and can_act(parts[:-1], parts[-1])
        self._in_numpy = ActingNetwork(parts[:-1], parts[-1]) if is_mirrored else None

    def begin_episodes(self, lanes: Sequence[int]) -> None:
        for lane in lanes:
            self.exploration.begin_episode(lane)
        if self.memory:
            missing = max(lanes) + 1 - len(self._states)
            if missing > 0:
                self._states = np.pad(self._states, ((0, missing), (0, 0)))
            self._states[lanes] = self.memory.initial

    def states_of(self, lanes: Array) -> Array | None:
        return self._states[lanes] if self.memory else None

    def act(
        self, observations: Array, steps: int, lanes: Any, states: Array | None = None
    ) -> Acted:
        """`steps` is how many all runners have taken so far."""
        next_states = None
        if self._in_numpy:
            outputs, next_states = self._in_numpy.forward(observations, states)
            if self._scores is None:
                outputs = mask_out(outputs, observations, self._mask_size)
            else:
                scores = outputs[:, self._scores]
                outputs[:, self._scores] = mask_out(scores, observations, self._mask_size)
        elif states is None:
            with torch.no_grad():
                outputs = self.run({Columns.OBS: self._tensor(observations)})[0].cpu().numpy()
        else:
            with torch.no_grad():
                results = self.run_with_memory(self._tensor(observations), self._tensor(states))
            outputs, next_states = (result.cpu().numpy() for result in results)
        if next_states is not None:
            self._states[lanes] = next_states
        return Acted(self.exploration.act(outputs, steps, lanes, self.random), outputs, next_states)

    def make_exploration(self, *common: Any) -> Exploration:
        """`common` are the fields that every kind of exploration has."""
        raise NotImplementedError

    def layers(self) -> tuple[Any, ...]:
        """The encoders and the head, if nothing else lies between them and the outputs."""
        return ()

    def run(self, batch: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        """The outputs that the exploration chooses from, and the next state if there is one."""
        if self.config.explore:
            result = self.module.forward_exploration(batch)
        else:
            result = self.module.forward_inference(batch)
        return result[Columns.ACTION_DIST_INPUTS], result.get(Columns.STATE_OUT)

    def run_with_memory(
        self, observations: torch.Tensor, states: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`run` for one step of each lane, with its state as one row."""
        assert self.memory
        outputs, next_state = self.run(self.memory.inputs(observations[:, None], states))
        return outputs[:, 0], self.memory.packed(next_state)

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        """What callbacks find in an episode's `extra_model_outputs`."""
        return {}

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)


class StochasticActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        space = self.module.action_space
        if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            factors = factors_of(space)
            width = sum(1 if factor.is_choice else factor.size for factor in factors)
            return CompositeSampling([width], *common[1:], factors)  # type: ignore[call-arg]
        return Sampling(*common)

    def layers(self) -> tuple[Any, ...]:
        if not isinstance(self.module, PPOModule):
            return ()
        encoders = self.module.encoder
        if encoders.config.shared:
            return encoders.encoder, self.module.pi
        critics = [encoders.critic_encoder] if self.memory else []
        return encoders.actor_encoder, *critics, self.module.pi

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        logp = self.exploration.log_probabilities(outputs, actions, 0).astype(np.float32)
        return {Columns.ACTION_DIST_INPUTS: outputs, Columns.ACTION_LOGP: logp}


class SoftActor(Actor):
    """SAC's: a squashed Gaussian, or a categorical distribution for a discrete action."""

    def make_exploration(self, *common: Any) -> Exploration:
        is_discrete = hasattr(self.module.action_space, "n")
        return Sampling(*common) if is_discrete else SquashedSampling(*common)

    def layers(self) -> tuple[Any, ...]:
        return self.module.pi_encoder, self.module.pi

    def run(self, batch: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        return self.module.forward_inference(batch)[Columns.ACTION_DIST_INPUTS], None

    def described(self, outputs: Array, actions: Array) -> dict[str, Array]:
        return {Columns.ACTION_DIST_INPUTS: outputs}


class GreedyActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        if temperature := self.module.model_config.get(TEMPERATURE):
            return Boltzmann(*common, temperature)  # type: ignore[call-arg]
        epsilon = self.config.epsilon
        schedule = epsilon if isinstance(epsilon, list | tuple) else [(0, epsilon)]
        return EpsilonGreedy(*common, schedule)  # type: ignore[call-arg]

    def layers(self) -> tuple[Any, ...]:
        if not isinstance(self.module, DQNModule) or self.module.num_atoms > 1:
            return ()
        # A dueling network adds the same to every action's advantage, so that alone ranks them.
        return self.module.encoder, self.module.af

    def run(self, batch: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        with noise_of(self.module) if self.config.explore else contextlib.nullcontext():
            result = self.module.compute_q_values(batch)
        return result[QF_PREDS].clamp(min=MASKED_OUT), result.get(Columns.STATE_OUT)


class TorchGreedyActor(GreedyActor):
    """For a module whose Q-values are more than its head's outputs."""

    def layers(self) -> tuple[Any, ...]:
        return ()


class ScriptedActor:
    def __init__(self, module: ScriptedModule, explores: bool) -> None:
        self._module = module
        self._explores = explores

    def begin_episodes(self, lanes: Sequence[int]) -> None:
        """A rule has no state."""

    def states_of(self, lanes: Array) -> None:
        return None

    def act(self, observations: Array, *_: Any) -> Acted:
        actions = action_rows(self._module.choose(observations, self._explores), len(observations))
        return Acted(actions, np.empty((len(actions), 0), np.float32), None)
