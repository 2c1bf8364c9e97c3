"""What the fast learners share: flat optimisers, several learners in step, and metrics once for
many updates.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from ray.rllib.core import ALL_MODULES
from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine import allocator
from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY
from sagemaker_rl.algorithms.rllib.guarded_learner import Guarded, not_finite
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.experience.batch import Array

THREADS_KEY = "sagemaker_rl_threads"
_WORK_FOR_THREADS = 10_000_000
"""Weights times samples. Below this, waking a second thread costs more than it saves."""
_THREADS_TO_BEAT_NUMPY = 4
"""NumPy keeps to one."""


class FastLearner(Guarded):
    """Goes before one of RLlib's learners, which still builds the module, and saves and restores
    it.
    """

    may_use_closed_form = True

    def build(self) -> None:
        super().build()
        self.policy = self.module[DEFAULT_POLICY]
        self.optimizers: list[FlatAdam] = list(self._named_optimizers.values())
        self.latest: dict[str, Any] = {}
        """The losses and other figures of the latest update."""
        self._unreported_steps = 0
        for optimizer in self.optimizers if self.config.num_learners > 1 else ():
            torch.distributed.broadcast(optimizer.weights, src=0)
        self._choose_threads()
        allocator.keep_freed_memory()
        for layer in self.policy.modules():
            if isinstance(layer, torch.nn.ReLU):
                layer.inplace = True

    def _choose_threads(self) -> None:
        config = self.config
        size = getattr(config, "minibatch_size", None) or config.train_batch_size_per_learner
        work = size * sum(len(optimizer.weights) for optimizer in self.optimizers)
        pays = work >= _WORK_FOR_THREADS or len(self.policy.observation_space.shape) > 1
        torch.set_num_threads(config.learner_config_dict[THREADS_KEY] if pays else 1)
        self.prefers_numpy = (
            self.may_use_closed_form and torch.get_num_threads() < _THREADS_TO_BEAT_NUMPY
        )

    def add_optimizer(
        self, name: str, parameters: Iterable[torch.Tensor], rate: Any, eps: float = 1e-8
    ) -> None:
        """Under RLlib's own name for it, so that checkpoints fit both."""
        optimizer = FlatAdam(
            [parameter for parameter in parameters if parameter.requires_grad], eps
        )
        self.register_optimizer(
            module_id=DEFAULT_POLICY,
            optimizer_name=name,
            optimizer=optimizer,
            params=optimizer.parameters,
            lr_or_lr_schedule=rate,
        )

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.add_optimizer("default_optimizer", self._module[module_id].parameters(), config.lr)

    def _make_modules_ddp_if_necessary(self) -> None:
        """`descend` averages the gradients itself, in one call for each optimiser."""

    def tensor(self, array: Array) -> torch.Tensor:
        # Arrays that came through Ray are read-only.
        return torch.from_numpy(array if array.flags.writeable else array.copy()).to(self._device)

    def descend(self, loss: float, samples: int) -> None:
        """Applies the gradients that the optimisers hold."""
        if not math.isfinite(loss):
            error = not_finite(DEFAULT_POLICY, loss, self._env_steps)
            heartbeat.report_fault(error)
            raise error
        for optimizer in self.optimizers_due():
            if self.config.num_learners > 1:
                torch.distributed.all_reduce(optimizer.gradient.div_(self.config.num_learners))
            optimizer.gradient.nan_to_num_()
            if self.config.grad_clip:
                optimizer.clip(self.config.grad_clip, self.config.grad_clip_by)
            optimizer.step()
        self.latest[self.TOTAL_LOSS_KEY] = loss
        self._unreported_steps += samples
        self._weights_seq_no += 1
        heartbeat.beat.other_work += 1
        interruption.safe_point()

    def optimizers_due(self) -> list[FlatAdam]:
        return self.optimizers

    def report(self) -> Any:
        """RLlib's metrics for the updates since the last report."""
        steps = self._unreported_steps
        self._unreported_steps = 0
        for owner, name in (
            (DEFAULT_POLICY, names.NUM_MODULE_STEPS_TRAINED),
            (ALL_MODULES, names.NUM_MODULE_STEPS_TRAINED),
            (ALL_MODULES, names.NUM_ENV_STEPS_TRAINED),
        ):
            self.metrics.log_value((owner, name), steps, reduce="sum")
            self.metrics.log_value((owner, f"{name}_lifetime"), steps, reduce="lifetime_sum")
        return self.metrics.reduce()

    def settle(self) -> list[Any]:
        return [self.report()] if self._unreported_steps else []

    def log_latest(self) -> None:
        latest = self.latest
        self.latest = {}
        for name, value in latest.items():
            self.metrics.log_value((DEFAULT_POLICY, name), float(value), window=1)
