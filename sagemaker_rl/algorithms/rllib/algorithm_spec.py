"""All that is needed to build one trial's algorithm: its plan, its placement and its env."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.display import shown, survives_json
from sagemaker_rl.config.placement import Placement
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
    placement: Placement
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

    @property
    def effective_plan(self) -> Plan:
        """With the placement's choices, which is how RLlib gets it and how we record it."""
        return self.plan.adjusted(*self.placement.choices)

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
