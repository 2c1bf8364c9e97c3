"""All that the rest of the package knows of an algorithm."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.engine.policy_learner import PolicyLearner


@dataclass(frozen=True)
class EngineParts:
    loop: type
    """The training step, as a subclass of RLlib's algorithm."""
    actor: type[Actor]
    learner: type[PolicyLearner]
    rllib_learner: type
    """It decides what a checkpoint holds."""
    takes_memory: bool = False
    takes_own_module: bool = False
    """Whether a user's whole module can stand for `AlgorithmRecord.module`."""


@dataclass(frozen=True)
class AlgorithmRecord:
    name: str
    cls: Any
    """What `run` names. The attributes of its config are the algorithm's settings."""
    family: str
    """The one of RLlib's algorithms that it is, or is built on."""
    module: type
    engine: EngineParts | None = None
    action_kinds: tuple[str, ...] = ()
    """Empty for any action space."""

    @property
    def has_stock_path(self) -> bool:
        return self.engine is None or self.engine.loop is not self.cls
