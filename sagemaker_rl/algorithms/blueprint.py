"""A plan joined with what its env turned out to be: everything needed to build one trial's algorithm."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.features import Features
from sagemaker_rl.model.actions import ActionPart

DEFAULT_POLICY = "default_policy"


@dataclass(frozen=True)
class PolicyDesign:
    features: Features
    actions: list[ActionPart]
    model_config: Mapping[str, Any]
    custom_spec: Any = None
    """The user's `RLModuleSpec`."""
    overrides: Mapping[str, Any] | None = None
    """Config keys that differ for this policy."""


@dataclass(frozen=True)
class Blueprint:
    plan: Plan
    creator: EnvCreator
    policies: Mapping[str, PolicyDesign]
    agent_policies: Mapping[Any, str]
    policy_mapping: Callable[..., str] | None
    """None for a single-agent env."""
    filter_clip: float | None
    """None if observations are not filtered."""
    evaluation_creator: EnvCreator | None = None
    has_own_connectors: bool = False
    is_fast: bool = False
    threads: int = 1
    """How many the fast learner may use."""

    @property
    def is_multi_agent(self) -> bool:
        return self.policy_mapping is not None
