"""What a user writes to add an algorithm. It imports neither Ray nor torch."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from sagemaker_rl.errors import UserError, suggestion

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["Algorithm", "PolicyBatch", "QBatch"]

_HEADS = ("policy_and_value", "q_values")


@dataclass(frozen=True)
class PolicyBatch:
    """A minibatch of fresh steps. Each tensor has one value for each step."""

    log_probabilities: Tensor
    """Of the actions that were taken, under the policy as it is now."""
    old_log_probabilities: Tensor
    """Under the policy that took them."""
    entropy: Tensor
    kl: Tensor
    """From the policy that took them to the present one."""
    advantages: Tensor
    """By GAE, and standardised over the whole batch."""
    values: Tensor
    value_targets: Tensor


@dataclass(frozen=True)
class QBatch:
    """Steps from the replay buffer. The Q-value of a masked action is minus infinity."""

    q_values: Tensor
    """By step and action. Only these have a gradient."""
    actions: Tensor
    rewards: Tensor
    """The discounted sum over `n_step` steps."""
    discounts: Tensor
    """What the value after those steps counts for. It is 0 where the episode terminated."""
    next_q_values: Tensor
    """The network's own, after those steps."""
    target_q_values: Tensor
    """The target network's, after those steps."""


@dataclass(frozen=True)
class _NoSettings:
    pass


@dataclass(frozen=True)
class Algorithm:
    """An algorithm for `register_algorithm`."""

    name: str
    """What `run` calls it."""
    heads: Literal["policy_and_value", "q_values"]
    """The first samples its actions and learns on-policy, from a `PolicyBatch`. The second explores
    epsilon-greedily among discrete actions and learns from replay, from a `QBatch`.
    """
    loss: Callable[[Any, Any], Tensor]
    """Takes the batch and the settings, and returns the loss of each step."""
    settings: type = _NoSettings
    """A dataclass with defaults. A field that is a setting already, such as `lr`, sets
    its default.
    """

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z]\w*", str(self.name), re.ASCII):
            raise UserError("An algorithm's `name` must be letters, digits and underscores.")
        if self.heads not in _HEADS:
            raise UserError(f"Unknown `heads` '{self.heads}'. {suggestion(self.heads, _HEADS)}")
        if not callable(self.loss):
            raise UserError("`loss` must be a function of the batch and the settings.")
        if not (isinstance(self.settings, type) and dataclasses.is_dataclass(self.settings)):
            raise UserError("`settings` must be a dataclass, and not an instance of one.")
        try:
            self.settings()
        except TypeError as error:
            raise UserError(f"Each of {self.name}'s settings needs a default: {error}.") from None
