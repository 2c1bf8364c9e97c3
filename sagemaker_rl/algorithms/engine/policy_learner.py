"""Learns one policy. Each algorithm has a subclass with its loss."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.torch.encoder import TorchCNNEncoder
from ray.rllib.core.models.torch.primitives import TorchCNN, TorchMLP
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from ray.rllib.utils import force_list

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.modes import Modes
from sagemaker_rl.algorithms.engine.reward_scale import LARGEST_REWARD
from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.algorithms.networks.modules import has_users_code
from sagemaker_rl.algorithms.networks.user_encoder import UserEncoder
from sagemaker_rl.algorithms.rllib.guarded_learner import check_finite
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.experience.batch import Array, Experience, clipped_rewards

_THREADS_TO_BEAT_NUMPY = 4
"""NumPy keeps to one."""


class PolicyLearner:
    """The module is in evaluation mode, except within `training_mode`."""

    is_on_policy: ClassVar[bool] = False

    def __init__(self, host: Any, name: str, config: Any) -> None:
        self.host = host
        """RLlib's learner, which keeps what a checkpoint holds."""
        self.name = name
        self.config = config
        self.module = host.module[name]
        self.optimizers: list[FlatAdam] = []
        self.latest: dict[str, Any] = {}
        """The losses and other figures of the latest update."""
        self.env_steps = 0
        self.unreported_steps = 0
        self.reward_scale: float | None = None
        """Set with `normalize_rewards`."""

    def add_optimizers(self) -> None:
        self.add_optimizer("default_optimizer", self.module.parameters(), self.config.lr)

    def add_optimizer(
        self, name: str, parameters: Iterable[torch.Tensor], rate: Any, eps: float = 1e-8
    ) -> None:
        """Under RLlib's own name for it, so that checkpoints fit both paths."""
        optimizer = FlatAdam([weight for weight in parameters if weight.requires_grad], eps)
        self.optimizers.append(optimizer)
        self.host.register_optimizer(
            module_id=self.name,
            optimizer_name=name,
            optimizer=optimizer,
            params=optimizer.parameters,
            lr_or_lr_schedule=rate,
        )

    def build(self) -> None:
        """Follows `add_optimizers` and the making of target networks."""
        if self.config.num_learners > 1:
            for optimizer in self.optimizers:
                torch.distributed.broadcast(optimizer.weights, src=0)
        self.device = self.optimizers[0].weights.device
        self.memory = Memory.of(self.module)
        self._modes = (
            Modes(self.module, self._target_networks()) if has_users_code(self.module) else None
        )
        self.module.eval()
        uses_bfloat16 = self.module.model_config.get("bfloat16")
        for part in self.module.modules():
            if uses_bfloat16 and isinstance(part, TorchCNNEncoder | UserEncoder):
                part._forward = functools.partial(_in_bfloat16, part._forward)  # type: ignore[method-assign]
            if isinstance(part, TorchMLP | TorchCNN):
                for layer in part.modules():
                    if isinstance(layer, torch.nn.ReLU):
                        layer.inplace = True

    def _target_networks(self) -> list[torch.nn.Module]:
        # A module may offer targets for APPO's sake, which are not made for PPO.
        if self.is_on_policy or not isinstance(self.module, TargetNetworkAPI):
            return []
        return [target for _, target in self.module.get_target_network_pairs()]

    def prefers_numpy_as(self, owner: type) -> bool:
        """Whether to use the closed form of `owner`'s loss. A subclass may have another loss."""
        return type(self) is owner and torch.get_num_threads() < _THREADS_TO_BEAT_NUMPY

    def learn(self, batch: Any, **options: Any) -> Any:
        raise NotImplementedError

    def rewards_of(self, batch: Experience) -> Array:
        rewards = clipped_rewards(batch.rewards, self.config.clip_rewards)
        return self.scaled_rewards(rewards)

    def scaled_rewards(self, rewards: Array) -> Array:
        if self.reward_scale:
            # A replayed reward is a sum over n steps.
            limit = LARGEST_REWARD * max(force_list(getattr(self.config, "n_step", 1)))
            return (rewards / self.reward_scale).clip(-limit, limit)
        scaled: Array = rewards * self.config.reward_multiplier
        return scaled

    def training_mode(self) -> contextlib.AbstractContextManager[None]:
        """For the forward pass that is differentiated: dropout is on, and BatchNorm learns."""
        return self._modes.training() if self._modes else contextlib.nullcontext()

    def tensor(self, array: Array) -> torch.Tensor:
        # Arrays that came through Ray are read-only.
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self.device)

    def descend(self, loss: float, samples: int) -> None:
        """Applies the gradients that the optimisers hold."""
        config = self.config
        check_finite("total_loss", loss, self.name, self.env_steps)
        for optimizer in self.optimizers_due():
            if config.num_learners > 1:
                torch.distributed.all_reduce(optimizer.gradient.div_(config.num_learners))
            squares = float(optimizer.gradient.dot(optimizer.gradient))
            check_finite("gradient", squares, self.name, self.env_steps)
            if config.grad_clip:
                optimizer.clip(config.grad_clip, config.grad_clip_by)
            optimizer.step()
        self.latest["total_loss"] = loss
        self.unreported_steps += samples
        self.host.governor.look_if_due()
        heartbeat.beat.other_work += 1
        interruption.safe_point()

    def optimizers_due(self) -> list[FlatAdam]:
        return self.optimizers

    def report(self) -> None:
        """Comes once for many updates."""
        self.log_latest()

    def log_latest(self) -> None:
        if self.reward_scale:
            self.latest["reward_scale"] = self.reward_scale
        for key, value in self.latest.items():
            self.host.metrics.log_value((self.name, key), float(value), window=1)
        self.latest = {}


def float_weights(*networks: torch.nn.Module) -> list[torch.Tensor]:
    """What a target or an average follows, which includes the running statistics of BatchNorm."""
    weights: list[torch.Tensor] = []
    for network in networks:
        weights += [*network.parameters(), *network.buffers()]
    return [weight.data for weight in weights if weight.is_floating_point()]


def _in_bfloat16(forward: Callable[[Any], Any], inputs: Any) -> dict[str, torch.Tensor]:
    """Only the learner's encoders. The weights, the heads, acting and serving stay in float32."""
    with torch.autocast(inputs[Columns.OBS].device.type, torch.bfloat16):
        return {ENCODER_OUT: forward(inputs)[ENCODER_OUT].float()}
