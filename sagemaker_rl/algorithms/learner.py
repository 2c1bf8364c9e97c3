"""Added to any RLlib learner: a check of its losses, and the state that RLlib leaves out of checkpoints."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from sagemaker_rl.algorithms.connectors import AdvantagesByPolicy
from sagemaker_rl.cluster import beacon, interruption, process_tuning
from sagemaker_rl.errors import NotFiniteFault

if TYPE_CHECKING:
    from ray.rllib.core.learner.torch.torch_learner import TorchLearner
else:
    TorchLearner = object

_STATE_KEY = "sagemaker_rl"
# Attributes of RLlib's learners, each by module. The tensors come with the setting that they start from.
_TUNED_TENSORS = {
    "curr_kl_coeffs_per_module": "kl_coeff",
    "curr_log_alpha": "initial_alpha",
    "moving_avg_sqd_adv_norms_per_module": "moving_average_sqd_adv_norm_start",
}
_TARGET_CLOCKS = ("last_update_ts_by_mid", "_last_update_ts_by_mid")


def guarded(learner_class: type) -> type:
    return type(learner_class.__name__, (Guarded, learner_class), {"__module__": __name__})


def not_finite(policy: str, loss: float, env_steps: int) -> NotFiniteFault:
    return NotFiniteFault(
        f"The learner's total_loss for the policy '{policy}' became {'NaN' if math.isnan(loss) else 'infinity'} at "
        f"step {env_steps}. Lower `lr`, set `grad_clip`, or scale the rewards and observations down."
    )


class Guarded(TorchLearner):
    _env_steps = 0

    def build(self) -> None:
        process_tuning.after_imports()
        beacon.start("learner")
        super().build()
        if self.config.algorithm_config_overrides_per_module and self._learner_connector is not None:
            pipeline = self._learner_connector.connectors
            pipeline[:] = [
                AdvantagesByPolicy(self.config) if type(c) is GeneralAdvantageEstimation else c for c in pipeline
            ]
        if hasattr(self.config, "adam_epsilon"):
            for optimizer in self._named_optimizers.values():
                for group in optimizer.param_groups:
                    group["eps"] = self.config.adam_epsilon

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        self._env_steps = int(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0))
        super().before_gradient_based_update(timesteps=timesteps)

    def _update(self, batch: Any) -> Any:
        interruption.safe_point()
        beacon.beat.other_work += 1
        try:
            return super()._update(batch)
        except Exception as error:
            beacon.report_fault(error)
            raise

    def compute_losses(self, *, fwd_out: Any, batch: Any) -> Any:
        losses = super().compute_losses(fwd_out=fwd_out, batch=batch)
        for policy, loss in losses.items():
            # RLlib would zero the gradients and go on, learning nothing.
            if not torch.isfinite(torch.as_tensor(loss)).all():
                raise not_finite(policy, float(torch.as_tensor(loss).detach().sum()), self._env_steps)
        return losses

    def follow_schedules(self, env_steps: int) -> None:
        self._env_steps = env_steps
        for optimizer, schedule in self._optimizer_lr_schedules.items():
            self._set_optimizer_lr(optimizer, lr=schedule.update(env_steps))

    def get_state(self, components: Any = None, *, not_components: Any = None, **options: Any) -> dict[str, Any]:
        state: dict[str, Any] = super().get_state(components, not_components=not_components, **options)
        if components is None:
            own: dict[str, Any] = {"env_steps": self._env_steps}
            for name, setting in _TUNED_TENSORS.items():
                own[name] = {
                    policy: (getattr(self.config, setting), tensor.detach().cpu().numpy().copy())
                    for policy, tensor in getattr(self, name, {}).items()
                }
            state[_STATE_KEY] = own | {name: dict(getattr(self, name, {})) for name in _TARGET_CLOCKS}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        # Loading an optimiser also loads its old settings, and the present job's must win.
        groups = {name: [dict(group) for group in opt.param_groups] for name, opt in self._named_optimizers.items()}
        super().set_state({key: value for key, value in state.items() if key != "should_module_be_updated"})
        for name, optimizer in self._named_optimizers.items():
            for group, present in zip(optimizer.param_groups, groups[name], strict=True):
                group.update(lr=present["lr"], eps=present["eps"])
        if own := state.get(_STATE_KEY):
            self._set_own_state(own)

    def _set_own_state(self, own: dict[str, Any]) -> None:
        self.follow_schedules(own["env_steps"])
        for name, setting in _TUNED_TENSORS.items():
            for policy, (initial, value) in own.get(name, {}).items():
                if hasattr(self, name) and initial == getattr(self.config, setting):
                    getattr(self, name)[policy].data.copy_(torch.as_tensor(value))
        for name in _TARGET_CLOCKS:
            getattr(self, name, {}).update(own[name])
        if hasattr(self, "entropy_coeff_schedulers_per_module"):
            for policy in self.module.keys():  # noqa: SIM118 (it is no dictionary)
                self.entropy_coeff_schedulers_per_module[policy].update(timestep=self._env_steps)
