"""Runs a `TorchModelV2`, the custom model of RLlib's old stack, inside an RLModule."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.apis import (
    TARGET_NETWORK_ACTION_DIST_INPUTS,
    TargetNetworkAPI,
    ValueFunctionAPI,
)
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.models.catalog import MODEL_DEFAULTS
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.tune.registry import RLLIB_MODEL

from sagemaker_rl.algorithms.networks.distributions import correct_distribution
from sagemaker_rl.algorithms.networks.modules import DQNModule
from sagemaker_rl.algorithms.rllib import tune_registry
from sagemaker_rl.errors import SettingError, UserError, suggestion
from sagemaker_rl.job import diagnosis
from sagemaker_rl.model.actions import MASKED_OUT

ORIGINAL_SPACE = "original_observation_space"
_OLD_DQN_EMBEDDING = 256
_LOWEST_REAL_VALUE = -1e30


def model_class(custom_model: Any, family: str) -> type:
    if isinstance(custom_model, str):
        if not (registered := tune_registry.lookup(RLLIB_MODEL, custom_model)):
            names = tune_registry.names(RLLIB_MODEL)
            hint = (
                suggestion(custom_model, names)
                if names
                else "Call `ModelCatalog.register_custom_model` first."
            )
            raise SettingError(f"Unknown custom model '{custom_model}'. {hint}", "custom_model")
        custom_model = registered
    if hasattr(custom_model, "as_torch_model"):  # One of a 2019 script's TensorFlow models.
        custom_model = custom_model.as_torch_model()
    if not isinstance(custom_model, type) or not issubclass(custom_model, TorchModelV2):
        raise SettingError(
            f"The custom model {getattr(custom_model, '__name__', custom_model)} is not a "
            "TorchModelV2. Port it to torch, as examples/custom_model.py shows. A 2019 script's "
            "TensorFlow model needs `sagemaker-rl train`, or our hook on SageMaker.",
            "custom_model",
        )
    if family == "SAC":
        raise SettingError(
            "SAC cannot use a `custom_model`. DQN, PPO, APPO and IMPALA can.", "custom_model"
        )
    return custom_model


def build(cls: type, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    try:
        return cls(*arguments, **options)
    except TypeError as error:
        # Before Ray 1.0 the options came only through `model_config`.
        if "unexpected keyword" not in str(error):
            raise
        return cls(*arguments)


class OldModel(torch.nn.Module):
    """Calls the model as the old stack did: with time folded into the batch, and its state as a
    list.
    """

    def __init__(self, module: Any, outputs: int) -> None:
        super().__init__()
        given = module.model_config
        space = copy.copy(module.observation_space)
        if isinstance(given[ORIGINAL_SPACE], gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            space.original_space = given[ORIGINAL_SPACE]
        options = given.get("custom_model_config") or {}
        config = {
            **MODEL_DEFAULTS,
            **given,
            "custom_model_config": options,
            "custom_options": options,
        }
        arguments = (space, module.action_space, outputs, config, "model")
        try:
            self.model = build(given["custom_model"], arguments, options)
        except AttributeError as error:
            # RLlib would take it for a sign of its own retired API.
            raise UserError(
                f"The custom model cannot be built. {diagnosis.report(error)}"
            ) from None

    def get_initial_state(self) -> dict[str, torch.Tensor]:
        states = self.model.get_initial_state()
        return {
            f"{index:02d}": torch.as_tensor(state).detach().float()
            for index, state in enumerate(states)
        }

    def forward(self, batch: Any) -> dict[str, Any]:
        observations = batch[Columns.OBS].float()
        state = batch.get(Columns.STATE_IN) or {}
        leading = observations.shape[:2] if state else observations.shape[:1]
        lengths = (
            torch.ones_like(observations.flatten(2)[:, :, 0]).sum(dim=1).long() if state else None
        )
        inputs = {
            "obs": observations.flatten(0, 1) if state else observations,
            "is_training": self.training,
        }
        output, state_out = self.model(inputs, [state[key] for key in sorted(state)], lengths)
        self.model._last_output = (
            None  # It would keep the autograd graph alive, and stop the model being copied.
        )
        result = {ENCODER_OUT: output.reshape(*leading, -1)}
        return (
            {**result, Columns.STATE_OUT: dict(zip(sorted(state), state_out, strict=True))}
            if state
            else result
        )


class PolicyGradientModule(TorchRLModule, ValueFunctionAPI, TargetNetworkAPI):
    def setup(self) -> None:
        stock = PPOCatalog._get_dist_cls_from_action_space(self.action_space, framework="torch")
        self.action_dist_cls: Any = correct_distribution(stock)
        self.network = OldModel(
            self, int(self.action_dist_cls.required_input_dim(space=self.action_space))
        )

    def get_initial_state(self) -> Any:
        return self.network.get_initial_state()

    def _forward(self, batch: Any, **_: Any) -> dict[str, Any]:
        output: dict[str, Any] = self.network(batch)
        return {Columns.ACTION_DIST_INPUTS: output.pop(ENCODER_OUT), **output}

    def _forward_train(self, batch: Any, **_: Any) -> dict[str, Any]:
        output = self._forward(batch)
        values = self.network.model.value_function().reshape(
            output[Columns.ACTION_DIST_INPUTS].shape[:-1]
        )
        return {**output, Columns.EMBEDDINGS: values}

    def compute_values(self, batch: Any, embeddings: Any = None) -> Any:
        return self._forward_train(batch)[Columns.EMBEDDINGS] if embeddings is None else embeddings

    def make_target_networks(self) -> None:
        self._target = make_target_network(self.network)

    def get_target_network_pairs(self) -> list[tuple[Any, Any]]:
        return [(self.network, self._target)]

    def forward_target(self, batch: Any) -> dict[str, Any]:
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: self._target(batch)[ENCODER_OUT]}


class QModule(DQNModule):
    """As in the old stack, the model feeds the Q-heads, or gives the Q-values itself if `hiddens`
    is empty.
    """

    def __init__(self, **arguments: Any) -> None:
        # RLlib's catalog only builds the heads here, so it gets a space that it can always handle.
        self.__dict__["_own_space"] = arguments["observation_space"]
        super().__init__(**{**arguments, "observation_space": gymnasium.spaces.Box(-1, 1, (1,))})

    def setup(self) -> None:
        self.observation_space = self._own_space
        is_direct = self.model_config.get("head_fcnet_hiddens") == []
        width = (
            int(self.action_space.n) * self.model_config["num_atoms"]
            if is_direct
            else _OLD_DQN_EMBEDDING
        )
        for head in (self.catalog.af_head_config, self.catalog.vf_head_config):
            head.input_dims = [width]
        super().setup()
        self.encoder = OldModel(self, width)
        if is_direct:
            self.af = _MaskedAsOurs()


class _MaskedAsOurs(torch.nn.Module):
    """Old models give a masked action the lowest float, and it must not be explored."""

    def forward(self, q_values: torch.Tensor) -> torch.Tensor:
        return q_values.masked_fill(q_values < _LOWEST_REAL_VALUE, MASKED_OUT)
