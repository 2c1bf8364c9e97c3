"""Turns the `Algorithm` that a user registers into a record like our own."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithm_api import Algorithm, PolicyBatch, QBatch
from sagemaker_rl.algorithms import dqn, ppo
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.on_policy import OnPolicyLearner, Tensors
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.policy_distribution import PolicyDistribution
from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.errors import UserError

_STEPS = 7


def record_of(algorithm: Algorithm) -> AlgorithmRecord:
    is_on_policy = algorithm.heads == "policy_and_value"
    base = ppo.RECORD if is_on_policy else dqn.RECORD
    assert base.engine

    def with_algorithm(suffix: str, cls: type, **attributes: Any) -> Any:
        attributes |= {"users": algorithm, "__module__": __name__}
        return type(algorithm.name + suffix, (cls,), attributes)

    config = with_algorithm("Config", _PolicyConfig if is_on_policy else _QConfig)
    loop = with_algorithm("", base.engine.loop, get_default_config=staticmethod(config))
    config.loop = loop
    learner = with_algorithm("Learner", _PolicyLearner if is_on_policy else _QLearner)
    engine = dataclasses.replace(base.engine, loop=loop, learner=learner)
    return dataclasses.replace(base, name=algorithm.name, cls=loop, engine=engine)


class _Config(EngineConfig):
    users: ClassVar[Algorithm]
    loop: ClassVar[type]

    def add_settings(self) -> None:
        defaults = self.users.settings()
        for field in dataclasses.fields(defaults):
            setattr(self, field.name, getattr(defaults, field.name))
        # A setting that the loss reads is in use, even if we would drop it.
        type(self).UNUSED = tuple(key for key in self.UNUSED if not hasattr(defaults, key))

    def users_settings(self) -> Any:
        names = [field.name for field in dataclasses.fields(self.users.settings)]
        return self.users.settings(**{name: getattr(self, name) for name in names})

    def validate(self) -> None:
        super().validate()  # type: ignore[misc]
        self.users_settings()  # Its `__post_init__` may refuse a value.


def rehearse_loss(config: _Config, design: PolicyDesign) -> None:
    """On made-up steps, so that a mistake in it shows before training."""
    generator = torch.Generator().manual_seed(0)

    def numbers(*shape: int, learned: bool = False) -> torch.Tensor:
        return torch.rand(_STEPS, *shape, generator=generator).requires_grad_(learned)

    algorithm = config.users
    if algorithm.heads == "policy_and_value":
        batch = PolicyBatch(
            log_probabilities=-numbers(learned=True),
            old_log_probabilities=-numbers(),
            entropy=numbers(learned=True),
            kl=numbers(learned=True),
            advantages=numbers() - 0.5,
            values=numbers(learned=True),
            value_targets=numbers(),
        )
        _users_losses(algorithm, batch, config, _STEPS)
        return
    width = design.actions[0].width
    q_values = [numbers(width, learned=True), numbers(width), numbers(width)]
    taken = (torch.zeros(_STEPS, dtype=torch.int64), numbers(), numbers())

    def is_finite(is_masked: torch.Tensor) -> bool:
        now, *following = (own.masked_fill(is_masked, -torch.inf) for own in q_values)
        losses = _users_losses(algorithm, QBatch(now, *taken, *following), config, _STEPS)
        (gradient,) = torch.autograd.grad(losses.sum(), q_values[0], materialize_grads=True)
        return bool(losses.isfinite().all() and gradient.isfinite().all())

    others = torch.arange(width) > 0
    if is_finite(others & False) and design.encoding.mask_size and not is_finite(others):
        raise UserError(
            f"{_loss_of(algorithm)} is not finite where an action is masked, since that action's "
            "Q-value is minus infinity. Before you multiply or add such values, replace them as in "
            "`q.masked_fill(q.isinf(), 0)`."
        )


class _PolicyConfig(_Config, PPOConfig):
    UNUSED: ClassVar[tuple[str, ...]] = (
        "clip_param",
        "vf_clip_param",
        "vf_loss_coeff",
        "entropy_coeff",
        "use_critic",
        "use_kl_loss",
        "kl_coeff",
        "kl_target",
    )

    def __init__(self) -> None:
        super().__init__(self.loop)
        self.use_kl_loss = False
        self.add_settings()


class _QConfig(_Config, DQNConfig):
    UNUSED: ClassVar[tuple[str, ...]] = (
        "num_atoms",
        "v_min",
        "v_max",
        "td_error_loss_fn",
        "double_q",
    )

    def __init__(self) -> None:
        super().__init__(self.loop)
        self.add_settings()


class _PolicyLearner(OnPolicyLearner):
    users: ClassVar[Algorithm]

    def loss(
        self, batch: Tensors, policy: PolicyDistribution, values: torch.Tensor | None
    ) -> torch.Tensor:
        targets = batch[Columns.VALUE_TARGETS]
        given = PolicyBatch(
            log_probabilities=policy.log_probability(batch[Columns.ACTIONS]),
            old_log_probabilities=batch[Columns.ACTION_LOGP],
            entropy=policy.entropy(),
            kl=policy.kl_from(self.distribution(batch[Columns.ACTION_DIST_INPUTS])),
            advantages=batch[Columns.ADVANTAGES],
            values=torch.zeros_like(targets) if values is None else values,
            value_targets=targets,
        )
        self.latest = {"entropy": given.entropy.detach().mean()}
        return _users_losses(self.users, given, self.config, len(targets)).mean()


class _QLearner(dqn.DQNLearner):
    users: ClassVar[Algorithm]

    def losses(
        self, batch: Transitions, now: dqn.Outputs, target: dqn.Outputs, judge: dqn.Outputs
    ) -> tuple[torch.Tensor, torch.Tensor]:
        given = QBatch(
            q_values=now[QF_PREDS],
            actions=batch.actions,
            rewards=batch.rewards,
            discounts=batch.discounts,
            next_q_values=judge[QF_PREDS].detach(),
            target_q_values=target[QF_PREDS],
        )
        losses = _users_losses(self.users, given, self.config, len(batch.rewards))
        return losses, losses.detach().abs()


def _users_losses(
    algorithm: Algorithm, batch: PolicyBatch | QBatch, config: _Config, steps: int
) -> torch.Tensor:
    losses = algorithm.loss(batch, config.users_settings())
    if not isinstance(losses, torch.Tensor) or losses.shape != (steps,):
        given = list(losses.shape) if isinstance(losses, torch.Tensor) else type(losses).__name__
        raise UserError(
            f"{_loss_of(algorithm)} must return a tensor with a value for each of "
            f"the {steps} steps, but gave {given}. Do not take the mean."
        )
    if not losses.requires_grad:
        raise UserError(f"{_loss_of(algorithm)} does not depend on the network.")
    return losses


def _loss_of(algorithm: Algorithm) -> str:
    code = getattr(algorithm.loss, "__code__", None)
    place = f" (at {code.co_filename}:{code.co_firstlineno})" if code else ""
    return f"The loss of {algorithm.name}{place}"
