"""A plan joined with what its env turned out to be: everything needed to build one trial's
algorithm.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.display import shown, survives_json
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.observation_encoding import ObservationEncoding
from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.manifest import EnvSetup

DEFAULT_POLICY = "default_policy"


@dataclass(frozen=True)
class PolicyDesign:
    encoding: ObservationEncoding
    actions: list[ActionPart]
    model_config: Mapping[str, Any]
    custom_spec: Any = None
    """The user's `RLModuleSpec`."""
    overrides: Mapping[str, Any] | None = None
    """Config keys that differ for this policy."""


@dataclass(frozen=True)
class AlgorithmSpec:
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

    @property
    def env_setup(self) -> EnvSetup:
        plan_secrets.learn(self.plan)
        env_config = self.plan.config.get("env_config", {})
        kept = {
            key: shown((key,), value)
            for key, value in env_config.items()
            if survives_json(key, value)
        }
        agent_policies = {str(agent): policy for agent, policy in self.agent_policies.items()}
        return EnvSetup(
            custom=self.creator.custom,
            config=kept,
            omitted_config_keys=[str(key) for key in env_config if key not in kept],
            horizon=self.plan.config.get("horizon"),
            agent_policies=agent_policies if self.is_multi_agent else None,
        )
