"""RLlib's default networks, with action masks, byte images and a few corrections."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.dqn.default_dqn_rl_module import ATOMS, QF_LOGITS, QF_PREDS, QF_PROBS
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.algorithms.sac.sac_learner import (
    ACTION_LOG_PROBS,
    ACTION_LOG_PROBS_NEXT,
    ACTION_PROBS,
    ACTION_PROBS_NEXT,
)
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.configs import MLPEncoderConfig
from ray.rllib.core.models.torch.encoder import TorchCNNEncoder, TorchMLPEncoder
from ray.rllib.core.models.torch.heads import TorchFreeLogStdMLPHead

from sagemaker_rl.algorithms.networks import heads
from sagemaker_rl.algorithms.networks.distributions import correct_distribution
from sagemaker_rl.algorithms.networks.noisy import NoisyLinear, add_noise
from sagemaker_rl.algorithms.networks.policy_distribution import factors_of
from sagemaker_rl.algorithms.networks.user_encoder import ENCODER_SPEC, with_user_encoder
from sagemaker_rl.model.actions import LOWEST_ALLOWED, LOWEST_BEST, MASKED_OUT

SPLIT_CRITIC = "split_critic"
TEMPERATURE = "exploration_temperature"
RANDOM_STEPS = "random_steps"
"""Keys that we add to `model_config`."""
_SMALLEST_FEATURE_MAP = 6
_MAX_CHANNELS = 64
_CRITIC_HIDDENS = (256, 256)


def default_conv_filters(image_shape: tuple[int, ...]) -> list[list[Any]]:
    """Halves the image until it is small. RLlib has filters for only five image sizes."""
    filters: list[list[Any]] = []
    side = max(image_shape[:2])
    while side > _SMALLEST_FEATURE_MAP or not filters:
        filters.append([min(16 * 2 ** len(filters), _MAX_CHANNELS), [4, 4], 2])
        side = (side + 1) // 2
    return filters


class FreeLogStdHead(TorchFreeLogStdMLPHead):
    """RLlib's own fails behind an LSTM, and fixes the batch size when it is exported."""

    def _forward(self, inputs: torch.Tensor, **_: Any) -> torch.Tensor:
        mean = self.net(inputs)
        limit = self.log_std_clip_param_const
        log_std = torch.clamp(self.log_std, -limit, limit) if self.clip_log_std else self.log_std
        return torch.cat([mean, mean.detach() * 0 + log_std], dim=-1)


def correct_heads(module: torch.nn.Module) -> None:
    for part in module.modules():
        if type(part) is TorchFreeLogStdMLPHead:
            part.__class__ = FreeLogStdHead


class ScalePixels(torch.nn.Module):
    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return image.contiguous() / 255  # As bytes, an image is quickest to put in order.


def adapt(module: Any) -> None:
    correct_heads(module)
    module.action_dist_cls = correct_distribution(module.action_dist_cls)
    if module.observation_space.dtype == np.uint8:
        for part in list(module.modules()):
            if isinstance(part, TorchCNNEncoder) and not isinstance(part.net[0], ScalePixels):
                part.net.insert(0, ScalePixels())


def initialise_heads(module: Any, *names: str) -> None:
    """A module that only acts has no critic."""
    for name in names:
        if hasattr(module, name):
            heads.initialise(getattr(module, name), module.model_config)


def masked(module: Any, scores: torch.Tensor, batch: Any, fill: float) -> torch.Tensor:
    size = module.model_config.get("action_mask_size")
    if not size:
        return scores
    is_masked = batch[Columns.OBS][..., -size:] < 0.5
    if not isinstance(module.action_space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        return _filled(scores, is_masked, fill)
    # The parameters of real parts lie among the scores, and have no entries in the mask.
    pieces = []
    column = entry = 0
    for factor in factors_of(module.action_space):
        piece = scores[..., column : column + factor.width]
        if factor.is_choice:
            piece = _filled(piece, is_masked[..., entry : entry + factor.size], fill)
            entry += factor.size
        column += factor.width
        pieces.append(piece)
    return torch.cat(pieces, dim=-1)


def _filled(scores: torch.Tensor, is_masked: torch.Tensor, fill: float) -> torch.Tensor:
    # A huge observation can push every allowed score below `fill`.
    best = scores.detach().masked_fill(is_masked, -1e38).amax(dim=-1, keepdim=True)
    lifted = scores + (LOWEST_BEST - best).clamp(min=0)
    return lifted.clamp(min=LOWEST_ALLOWED).masked_fill(is_masked, fill)


def _heats_up(module: Any, steps: int) -> bool:
    return bool(steps < module.model_config.get(RANDOM_STEPS, 0))


def has_users_code(module: Any) -> bool:
    """Then it may hold layers that differ between training and evaluation."""
    is_ours = isinstance(module, PPOModule | DQNModule | SACModule)
    has_custom_model = bool(module.model_config.get("custom_model"))
    return not is_ours or has_custom_model or ENCODER_SPEC in module.model_config


def noise_of(module: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
    return module.noise() if isinstance(module, DQNModule) else contextlib.nullcontext()


def _with_catalog(arguments: dict[str, Any], default: type) -> dict[str, Any]:
    catalog = arguments.get("catalog_class") or default
    if ENCODER_SPEC in (arguments.get("model_config") or {}):
        catalog = with_user_encoder(catalog)
    return arguments | {"catalog_class": catalog}


class PPOModule(DefaultPPOTorchRLModule):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**_with_catalog(arguments, PPOCatalog))

    def setup(self) -> None:
        super().setup()
        adapt(self)
        initialise_heads(self, "pi", "vf")
        heads.shift_outputs(self.pi, self.model_config)

    def _forward(self, batch: Any, **options: Any) -> dict[str, Any]:
        return self._with_mask(super()._forward(batch, **options), batch)

    def _forward_train(self, batch: Any, **options: Any) -> dict[str, Any]:
        return self._with_mask(super()._forward_train(batch, **options), batch)

    def _with_mask(self, output: dict[str, Any], batch: Any) -> dict[str, Any]:
        logits = masked(self, output[Columns.ACTION_DIST_INPUTS], batch, MASKED_OUT)
        return {**output, Columns.ACTION_DIST_INPUTS: logits}


class APPOModule(PPOModule, DefaultAPPOTorchRLModule):
    def forward_target(self, batch: Any) -> dict[str, Any]:
        return {
            key: masked(self, logits, batch, MASKED_OUT)
            for key, logits in super().forward_target(batch).items()
        }


class DQNModule(DefaultDQNTorchRLModule):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**_with_catalog(arguments, DQNCatalog))

    def setup(self) -> None:
        self.catalog.vf_head_config.output_layer_dim = self.model_config["num_atoms"]
        super().setup()
        adapt(self)
        if self.model_config.get("noisy"):
            for head in (self.af, self.vf) if self.uses_dueling else (self.af,):
                add_noise(head.net.mlp, self.model_config["std_init"])

    @contextlib.contextmanager
    def noise(self) -> Iterator[None]:
        """Noisy layers are plain outside this block, so evaluation and the exported graph have no
        noise.
        """
        layers = (
            [layer for layer in self.modules() if type(layer) is NoisyLinear]
            if self.model_config.get("noisy")
            else []
        )
        try:
            for layer in layers:
                layer.is_noisy = True
            yield
        finally:
            for layer in layers:
                layer.is_noisy = False

    def _forward_train(self, batch: Any, **_: Any) -> Any:
        with self.noise():
            return super()._forward_train(batch)

    def _qf_forward_helper(self, batch: Any, encoder: Any, head: Any) -> dict[str, Any]:
        output = self.unmasked_q(batch, encoder, head)
        # RLlib's loss takes minus infinity to mean 'not allowed'.
        return {**output, QF_PREDS: masked(self, output[QF_PREDS], batch, -torch.inf)}

    def unmasked_q(self, batch: Any, encoder: Any, head: Any) -> dict[str, Any]:
        if self.num_atoms == 1 or not self.uses_dueling:
            return dict(super()._qf_forward_helper(batch, encoder, head))
        # RLlib's own adds one value to all atoms, which the softmax takes out again.
        output: dict[str, Any] = dict(encoder(batch))
        logits = self.by_action(output.pop(ENCODER_OUT), head)
        atoms = torch.tensor(
            np.linspace(self.v_min, self.v_max, self.num_atoms, dtype=np.float32),
            device=logits.device,
        )
        probabilities = logits.softmax(dim=-1)
        q_values = (atoms * probabilities).sum(dim=-1)
        return output | {
            ATOMS: atoms,
            QF_LOGITS: logits,
            QF_PROBS: probabilities,
            QF_PREDS: q_values,
        }

    def by_action(self, features: torch.Tensor, head: Any) -> Any:
        """`num_atoms` numbers for each action."""
        shape = (-1, *features.shape[1:-1], int(self.action_space.n), self.num_atoms)
        if not self.uses_dueling:
            return head(features).reshape(shape)
        advantages = head["af"](features).reshape(shape)
        return (
            advantages - advantages.mean(dim=-2, keepdim=True) + head["vf"](features).unsqueeze(-2)
        )

    def _forward_exploration(self, batch: Any, t: int = 0) -> dict[str, Any]:
        """Epsilon-greedy, or Boltzmann exploration.

        RLlib's own gets the shapes wrong behind an LSTM, and never tries a Q-value of 0.
        """
        with torch.no_grad(), self.noise():
            output = self.compute_q_values(batch)
        q_values = output[QF_PREDS]
        random_scores = torch.rand_like(q_values).masked_fill(q_values <= MASKED_OUT, -1)
        epsilon = self.epsilon_schedule.update(t)
        if temperature := self.model_config.get(TEMPERATURE):
            q_values = q_values / temperature - torch.empty_like(q_values).exponential_().log()
            epsilon = 0
        explores = torch.rand_like(q_values[..., :1]) < (1 if _heats_up(self, t) else epsilon)
        actions = torch.where(explores, random_scores, q_values).argmax(dim=-1)
        return {
            Columns.ACTIONS: actions,
            **{key: output[key] for key in [Columns.STATE_OUT] if key in output},
        }


class JointEncoder(TorchMLPEncoder):
    def _forward(self, inputs: Any, **_: Any) -> dict[str, Any]:
        return {
            ENCODER_OUT: self.net(torch.cat([inputs[Columns.OBS], inputs[Columns.ACTIONS]], dim=-1))
        }


class CriticOnFeatures(torch.nn.Module):
    """The action joins the observation after the user's encoder."""

    def __init__(self, encoder: torch.nn.Module, joint: JointEncoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.joint = joint

    def forward(self, inputs: Any) -> Any:
        features = self.encoder(inputs)[ENCODER_OUT]
        return self.joint({Columns.OBS: features, Columns.ACTIONS: inputs[Columns.ACTIONS]})


class JointCriticCatalog(SACCatalog):
    """The paper's critic: the policy's layers, on the observation and the action together.

    RLlib's own encodes each apart and adds `fusionnet_hiddens`, which by default makes it ten times
    as large.
    """

    def _build_qf_encoder_continuous(self, framework: str) -> Any:
        if ENCODER_SPEC in self._model_config_dict:
            return self._build_critic_on_features()
        if len(self.observation_space.shape) > 1 or self._model_config_dict.get(SPLIT_CRITIC):
            return super()._build_qf_encoder_continuous(framework)
        width = self.observation_space.shape[0] + self.action_space.shape[0]
        encoder = dataclasses.replace(self._encoder_config, input_dims=(width,))
        if widths := self._model_config_dict.get("critic_hiddens"):
            encoder.hidden_layer_dims = widths[:-1]
            encoder.output_layer_dim = widths[-1]
            self.qf_head_config.input_dims = widths[-1:]
        if activation := self._model_config_dict.get("critic_activation"):
            encoder.hidden_layer_activation = encoder.output_layer_activation = activation
        return JointEncoder(encoder)

    def _build_critic_on_features(self) -> CriticOnFeatures:
        model = self._model_config_dict
        widths = model.get("critic_hiddens") or _CRITIC_HIDDENS
        activation = model.get("critic_activation") or "relu"
        layers = MLPEncoderConfig(
            input_dims=(self.latent_dims[0] + self.action_space.shape[0],),
            hidden_layer_dims=widths[:-1],
            hidden_layer_activation=activation,
            output_layer_dim=widths[-1],
            output_layer_activation=activation,
        )
        self.qf_head_config.input_dims = widths[-1:]
        return CriticOnFeatures(self.build_encoder(framework="torch"), JointEncoder(layers))


class SACModule(DefaultSACTorchRLModule):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**_with_catalog(arguments, JointCriticCatalog))

    def setup(self) -> None:
        super().setup()
        adapt(self)
        initialise_heads(self, "pi", "qf", "qf_twin")

    def _forward_inference(self, batch: Any) -> dict[str, Any]:
        logits = super()._forward_inference(batch)[Columns.ACTION_DIST_INPUTS]
        return {Columns.ACTION_DIST_INPUTS: masked(self, logits, batch, MASKED_OUT)}

    def _forward_train_discrete(self, batch: Any) -> dict[str, Any]:
        output: dict[str, Any] = super()._forward_train_discrete(batch)
        if self.model_config.get("action_mask_size"):
            for column, probabilities, logs in (
                (Columns.OBS, ACTION_PROBS, ACTION_LOG_PROBS),
                (Columns.NEXT_OBS, ACTION_PROBS_NEXT, ACTION_LOG_PROBS_NEXT),
            ):
                logits = self._forward_inference({Columns.OBS: batch[column]})
                output[logs] = logits[Columns.ACTION_DIST_INPUTS].log_softmax(dim=1)
                output[probabilities] = output[logs].exp()
        return output

    def _forward_exploration(self, batch: Any, t: int = 0, **_: Any) -> dict[str, Any]:
        output: dict[str, Any] = self._forward_inference(batch)
        if _heats_up(self, t):
            draws = torch.rand_like(output[Columns.ACTION_DIST_INPUTS])
            width = draws.shape[1]
            if self.action_space.shape:
                actions = 2 * draws[:, : width // 2] - 1
                log_size = torch.full_like(draws[:, 0], width // 2 * math.log(2))
            else:
                actions = masked(self, draws, batch, -1).argmax(dim=1)
                log_size = masked(self, torch.ones_like(draws), batch, 0).sum(dim=1).log()
            # RLlib adds this to the actions that it draws itself, and all steps of an episode must
            # have the same keys.
            output |= {
                Columns.ACTIONS: actions,
                Columns.ACTION_LOGP: -log_size,
            }
        return output
