"""A policy that is a rule and no network: an `RLModule` of the user's that is no torch module."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array

DESIGN = "scripted_design"
"""A key that we add to `model_config`."""


def module_spec_of(given: Any, policy: str) -> RLModuleSpec | None:
    """`given` is the setting `rl_module_spec`."""
    specs = given.rl_module_specs if isinstance(given, MultiRLModuleSpec) else given
    return specs.get(policy) if isinstance(specs, dict) else specs


def is_scripted(spec: RLModuleSpec | None) -> bool:
    module_class = spec.module_class if spec else None
    return module_class is not None and not issubclass(module_class, torch.nn.Module)


class Rule:
    """Runs the user's module on the env's own observations, and takes its actions as they are."""

    def __init__(self, spec: RLModuleSpec, agent: AgentSpaces) -> None:
        spec = copy.copy(spec)
        spec.observation_space = to_gymnasium(masks.own_space(agent.observation))
        spec.action_space = to_gymnasium(agent.action)
        # The job's seed has set NumPy's global generator.
        spec.action_space.seed(int(np.random.randint(2**31)))
        self._module = spec.build()
        self._agent = agent
        self._name = type(self._module).__name__
        if tree.flatten(self._module.get_initial_state()):
            raise UserError(
                f"The scripted policy {self._name} has a recurrent state, which only a "
                "TorchRLModule can have. Put what it must remember into its observation."
            )

    def act(self, observation: Any) -> Any:
        parts = spaces.read(self._agent.observation, observation)
        columns = self.act_on_batch([part[np.newaxis] for part in parts], explore=False)
        pairs = zip(spaces.leaves(self._agent.action), columns, strict=True)
        values = [leaf.to_python(column[0]) for (_, leaf), column in pairs]
        return spaces.join(self._agent.action, values)

    def act_on_batch(self, observations: Sequence[Array], explore: bool) -> list[Array]:
        """Takes and gives an array for each leaf of a space."""
        inputs = spaces.join(self._agent.observation, list(map(torch.tensor, observations)))
        inputs = masks.own_observation(self._agent.observation, inputs)
        forward = self._module.forward_exploration if explore else self._module.forward_inference
        outputs = forward({Columns.OBS: inputs})
        if Columns.ACTIONS not in outputs:
            raise UserError(f"The scripted policy {self._name} must return `{Columns.ACTIONS}`.")
        name = f"The action of the scripted policy {self._name}"
        parts = spaces.split(self._agent.action, outputs[Columns.ACTIONS], name)
        return [leaf.read(part, own, len(observations[0])) for leaf, part, own in parts]


class ScriptedModule(RLModule):
    """Takes and gives what a network would, since an agent may change policy between episodes."""

    def setup(self) -> None:
        self._design = self.model_config[DESIGN]
        self._rule = Rule(self._design.custom_spec, self._design.encoding.agent)

    def choose(self, observations: Any, explore: bool) -> Any:
        design = self._design
        columns = self._rule.act_on_batch(design.encoding.decode_batch(observations), explore)
        actions = [part.from_env(own) for part, own in zip(design.actions, columns, strict=True)]
        return spaces.join(design.encoding.agent.action, actions)

    def _forward_inference(self, batch: Any, **_: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.choose(_as_arrays(batch), explore=False)}

    def _forward_exploration(self, batch: Any, **_: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.choose(_as_arrays(batch), explore=True)}


def _as_arrays(batch: Any) -> Any:
    return tree.map_structure(lambda part: torch.as_tensor(part).cpu().numpy(), batch[Columns.OBS])
