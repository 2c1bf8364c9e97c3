"""Added to any RLlib learner: a check of its losses and gradients, and the state that RLlib leaves
out of checkpoints.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from ray.rllib.algorithms.impala.impala_learner import IMPALALearner
from ray.rllib.algorithms.sac.sac_learner import ACTION_LOG_PROBS
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.learner.training_data import TrainingData
from ray.rllib.policy.sample_batch import MultiAgentBatch
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from sagemaker_rl.algorithms.networks.distributions import with_finite_kl
from sagemaker_rl.algorithms.rllib.connectors import AdvantagesByPolicy
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.errors import NotFiniteFault
from sagemaker_rl.model.actions import MASKED_OUT

if TYPE_CHECKING:
    from ray.rllib.core.learner.torch.torch_learner import TorchLearner
else:
    TorchLearner = object

_STATE_KEY = "sagemaker_rl"
# Attributes of RLlib's learners, each by module. The tensors come with the setting that they start
# from.
_TUNED_TENSORS = {
    "curr_kl_coeffs_per_module": "kl_coeff",
    "curr_log_alpha": "initial_alpha",
    "moving_avg_sqd_adv_norms_per_module": "moving_average_sqd_adv_norm_start",
}
_TARGET_CLOCKS = ("last_update_ts_by_mid", "_last_update_ts_by_mid")
_ENTROPY_SHARE = 0.5
_MOST_ENTROPY_SHARE = 0.98
"""Of a uniform choice's entropy: discrete SAC's own target, and the highest that it can reach."""
_PATIENCE_S = 2.0
_LOOK_EVERY_S = 0.01
EPOCH_KEYS = ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")


def guarded(learner_class: type) -> type:
    guard = GuardedInBackground if issubclass(learner_class, IMPALALearner) else Guarded
    return type(learner_class.__name__, (guard, learner_class), {"__module__": __name__})


def check_finite(what: str, value: float, policy: str, env_steps: int) -> None:
    """For a gradient, give its sum of squares: one that overflows freezes Adam for good."""
    if math.isfinite(value):
        return
    advice = "Lower `lr`, set `grad_clip`, or scale the rewards and observations down."
    if what == "gradient":
        advice = (
            "Scale the rewards and observations down. In a network or loss of your own, look for a "
            "square root, norm, logarithm or division at 0."
        )
    error = NotFiniteFault(
        f"The learner's {what} for the policy '{policy}' became "
        f"{'NaN' if math.isnan(value) else 'infinity'} at step {env_steps}. {advice}"
    )
    heartbeat.report_fault(error)
    raise error


def _keep_kl_finite(module: Any) -> None:
    """On the learner's copy only. A user's module may choose its classes in these methods."""
    for method in ("get_train_action_dist_cls", "get_exploration_action_dist_cls"):
        setattr(module, method, functools.partial(_distribution_class, getattr(module, method)))


def _distribution_class(own_method: Callable[[], type]) -> type:
    return with_finite_kl(own_method())


class Guarded(TorchLearner):
    _env_steps = 0

    def build(self) -> None:
        heartbeat.start("learner")
        super().build()
        for module in self.module.values():
            _keep_kl_finite(module.unwrapped())
        lacks_critic = getattr(self.config, "use_critic", True) is False
        if (
            self.config.algorithm_config_overrides_per_module or lacks_critic
        ) and self._learner_connector is not None:
            pipeline = self._learner_connector.connectors
            pipeline[:] = [
                AdvantagesByPolicy(self.config) if type(c) is GeneralAdvantageEstimation else c
                for c in pipeline
            ]

    def register_optimizer(self, *, optimizer: Any, **arguments: Any) -> None:
        options = getattr(self.config, "adam_options", {})
        if hasattr(self.config, "adam_epsilon"):
            options = {"eps": self.config.adam_epsilon, **options}
        for group in optimizer.param_groups:
            if "eps" in options:
                group["eps"] = options["eps"]
            if "betas" in group:
                first, second = group["betas"]
                group["betas"] = (options.get("beta1", first), options.get("beta2", second))
        super().register_optimizer(optimizer=optimizer, **arguments)

    def add_module(self, *, module_id: str, **options: Any) -> Any:
        super().add_module(module_id=module_id, **options)
        _keep_kl_finite(self.module[module_id].unwrapped())
        if hasattr(self, "curr_log_alpha"):
            # RLlib has put another tensor in the place of the one that its optimiser trains.
            group = self.get_optimizer(module_id, "alpha").param_groups[0]
            self.curr_log_alpha[module_id] = group["params"][0]
        self.follow_schedules(self._env_steps)
        return self.config.rl_module_spec  # SAC's learner forgets to.

    def remove_module(self, module_id: str, *, new_should_module_be_updated: Any = None) -> Any:
        """SAC's learner takes no second argument."""
        super().remove_module(module_id)
        if new_should_module_be_updated is not None:
            self.config.multi_agent(policies_to_train=new_should_module_be_updated)
        return self.config.rl_module_spec

    def aim_entropy(self, policy: str, log_probabilities: torch.Tensor) -> None:
        """Sets discrete SAC's target from the actions that each step of a batch allows.

        RLlib's is -1, and a target that no policy can have drives the temperature to 0 or infinity.
        """
        uniform = (log_probabilities > MASKED_OUT / 2).sum(dim=1).log().mean()
        given = self.config.get_config_for_module(policy).target_entropy
        if given in (None, "auto"):
            self.target_entropy[policy] = _ENTROPY_SHARE * uniform
        else:
            self.target_entropy[policy] = (_MOST_ENTROPY_SHARE * uniform).clamp(max=given)

    def settle(self) -> list[Any]:
        """Once the weights are still, returns the metrics of the updates that have not been
        reported.
        """
        return [self.metrics.reduce()]

    def _make_batch_if_necessary(self, training_data: Any) -> Any:
        """A replay buffer may still hold the steps of a policy that has been removed."""
        batch = super()._make_batch_if_necessary(training_data=training_data)
        for policy in batch.policy_batches.keys() - self.module.keys():
            del batch.policy_batches[policy]
        return batch

    def _create_iterator_if_necessary(self, *, training_data: Any, **options: Any) -> Any:
        """RLlib gives every policy the job's epochs and minibatches."""
        overrides = self.config.algorithm_config_overrides_per_module
        own = {
            policy: {key: given[key] for key in EPOCH_KEYS if key in given}
            for policy, given in overrides.items()
        }
        if not any(own.values()):
            return super()._create_iterator_if_necessary(training_data=training_data, **options)
        batch = self._make_batch_if_necessary(training_data=training_data)
        iterators = []
        # Several learners agree on each iterator's length, so all must ask for the same policies in
        # the same order.
        for policy in sorted(self.module.keys()):
            if self.should_module_be_updated(policy, batch):
                columns = {
                    name: rows for name, rows in batch.policy_batches.items() if name == policy
                }
                part = TrainingData(batch=MultiAgentBatch(columns, batch.env_steps()))
                settings = {**options, "num_total_minibatches": 0, **own.get(policy, {})}
                iterators.append(
                    super()._create_iterator_if_necessary(training_data=part, **settings)
                )
        iterators = [iterator for iterator in iterators if iterator is not None]
        return self._side_by_side(iterators, batch.env_steps()) if iterators else None

    def _side_by_side(self, iterators: list[Any], env_steps: int) -> Iterator[MultiAgentBatch]:
        """They all end together, since RLlib reports the losses of the last minibatch only."""
        counts = [getattr(iterator, "_num_total_minibatches", 1) for iterator in iterators]
        delayed = [
            itertools.chain([None] * (max(counts) - count), iterator)
            for count, iterator in zip(counts, iterators, strict=True)
        ]
        for parts in zip(*delayed, strict=True):
            columns = {
                name: rows
                for part in parts
                if part is not None
                for name, rows in part.policy_batches.items()
            }
            yield MultiAgentBatch(columns, env_steps)

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        self._env_steps = int(timesteps.get(NUM_ENV_STEPS_SAMPLED_LIFETIME, 0))
        super().before_gradient_based_update(timesteps=timesteps)

    def _update(self, batch: Any) -> Any:
        interruption.safe_point()
        heartbeat.beat.other_work += 1
        try:
            return super()._update(batch)
        except Exception as error:
            heartbeat.report_fault(error)
            raise

    def compute_losses(self, *, fwd_out: Any, batch: Any) -> Any:
        for policy, outputs in fwd_out.items():
            if hasattr(self, "target_entropy") and ACTION_LOG_PROBS in outputs:
                self.aim_entropy(policy, outputs[ACTION_LOG_PROBS])
            if hasattr(self, "last_update_ts_by_mid") and "weights" in batch[policy]:
                # As `ArrayReplay.sample` scales the weights of draws by priority.
                batch[policy]["weights"] = batch[policy]["weights"] / batch[policy]["weights"].max()
        losses = super().compute_losses(fwd_out=fwd_out, batch=batch)
        for policy, loss in losses.items():
            total = float(torch.as_tensor(loss).detach().sum())
            check_finite("total_loss", total, policy, self._env_steps)
        return losses

    def postprocess_gradients_for_module(
        self, *, module_id: str, module_gradients_dict: Any, **options: Any
    ) -> Any:
        """RLlib would zero what is not finite, and go on. A scaler of gradients expects some."""
        if not self._grad_scalers:
            parts = [own for own in module_gradients_dict.values() if own is not None]
            squares = float(sum(own.square().sum() for own in parts))
            check_finite("gradient", squares, module_id, self._env_steps)
        return super().postprocess_gradients_for_module(
            module_id=module_id, module_gradients_dict=module_gradients_dict, **options
        )

    def follow_schedules(self, env_steps: int) -> None:
        self._env_steps = env_steps
        for optimizer, schedule in self._optimizer_lr_schedules.items():
            self._set_optimizer_lr(optimizer, lr=schedule.update(env_steps))

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **options: Any
    ) -> dict[str, Any]:
        state: dict[str, Any] = super().get_state(
            components, not_components=not_components, **options
        )
        if components is None:
            own: dict[str, Any] = {"env_steps": self._env_steps}
            for name, setting in _TUNED_TENSORS.items():
                own[name] = {
                    policy: (getattr(self.config, setting), tensor.detach().cpu().numpy().copy())
                    for policy, tensor in getattr(self, name, {}).items()
                }
            state[_STATE_KEY] = own | {
                name: dict(getattr(self, name, {})) for name in _TARGET_CLOCKS
            }
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        # Loading an optimiser also loads its old settings, and the present job's must win.
        groups = {
            name: [dict(group) for group in opt.param_groups]
            for name, opt in self._named_optimizers.items()
        }
        super().set_state(
            {key: value for key, value in state.items() if key != "should_module_be_updated"}
        )
        for name, optimizer in self._named_optimizers.items():
            for group, present in zip(optimizer.param_groups, groups[name], strict=True):
                group.update(present)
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


class GuardedInBackground(Guarded):
    """APPO and IMPALA learn in a thread.

    It waits between iterations, so that what is scored is what is saved.
    """

    def build(self) -> None:
        super().build()
        self._turn = threading.Condition()
        self._is_paused = self._is_updating = False
        self._updates = 0
        self._update_in_thread = self._learner_thread._update_method
        self._learner_thread._update_method = lambda **arguments: self._update_in_turn(arguments)

    def update(self, *arguments: Any, **options: Any) -> Any:
        """Hands a batch to the thread."""
        self._resume()
        return super().update(*arguments, **options)

    def settle(self) -> list[Any]:
        # A job of one short iteration must not end with its only batches still in the queue.
        while self._submitted_updates and not self._updates and self._learner_thread.is_alive():
            time.sleep(_LOOK_EVERY_S)
        if self.config.num_learners > 1:
            self._wait_for_empty_queue()
        else:
            self._is_paused = True
            with self._turn:
                pass  # The update that was under way has ended.
        # RLlib reports only every tenth update, and some of those reports wait in a queue.
        waiting = self._learner_thread_out_queue
        return [*([] if waiting.empty() else [waiting.get()]), *super().settle()]

    def shutdown(self) -> None:
        self._resume()
        super().shutdown()

    def _wait_for_empty_queue(self) -> None:
        """One of several learners cannot pause: the others might be waiting for its gradients."""
        updates = self._updates
        since = time.monotonic()
        while self._is_updating or self._learner_thread_in_queue.qsize():
            if updates != self._updates:
                updates = self._updates
                since = time.monotonic()
            elif time.monotonic() - since > _PATIENCE_S:
                return
            time.sleep(_LOOK_EVERY_S)

    def _resume(self) -> None:
        if self._is_paused:
            with self._turn:
                self._is_paused = False
                self._turn.notify()

    def _update_in_turn(self, arguments: dict[str, Any]) -> None:
        with self._turn:
            self._turn.wait_for(lambda: not self._is_paused)
            self._is_updating = True
            self._update_in_thread(**arguments)
            self._is_updating = False
            self._updates = self._updates + 1
