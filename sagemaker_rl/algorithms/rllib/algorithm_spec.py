"""All that is needed to build one trial's algorithm: its plan, its placement and its env."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from sagemaker_rl.algorithms.networks.user_encoder import EncoderSpec
from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.display import shown, survives_json
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs import normalisers
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.held_wrappers import Held
from sagemaker_rl.envs.observation_encoding import ObservationEncoding
from sagemaker_rl.envs.preprocess import Preprocessor
from sagemaker_rl.envs.wrappers import Wrapper
from sagemaker_rl.model.actions import ActionMap, ActionPart
from sagemaker_rl.model.manifest import IN_GRAPH, EnvSetup
from sagemaker_rl.model.spaces import Space


@dataclass(frozen=True)
class PolicyDesign:
    encoding: ObservationEncoding
    actions: list[ActionPart]
    model_config: Mapping[str, Any]
    custom_spec: Any = None
    """The user's `RLModuleSpec`."""
    overrides: Mapping[str, Any] | None = None
    """Config keys that differ for this policy."""
    encoder: EncoderSpec | None = None
    """What takes the place of RLlib's encoder."""
    is_scripted: bool = False
    """Whether `custom_spec` is a rule, which neither learns nor is published."""
    preprocessor: Preprocessor | None = None
    """It makes what `encoding` takes. In training it runs beside the env."""
    held: Held = field(default_factory=Held)
    """The wrappers that the graph has around all that."""

    @property
    def served_space(self) -> Space:
        """Of the observations that the published graph takes."""
        return self.held.raw_observation_space(self.wrapped_space)

    @property
    def served(self) -> AgentSpaces:
        return AgentSpaces(
            self.served_space, self.held.raw_action_space(self.encoding.agent.action)
        )

    @property
    def action_map(self) -> ActionMap | None:
        return self.held.action_map(self.actions[0])

    @property
    def wrapped_space(self) -> Space:
        """Of the observations that training's env gives."""
        space = self.encoding.agent.observation
        return self.preprocessor.raw_space(space) if self.preprocessor else space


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
    vector_mode: str | None = None
    """`native`, `async` or `vector_entry_point`, if a runner steps its envs as one vector."""
    most_agents_at_once: int = 1
    removed_wrappers: Sequence[str] = ()
    expected_wrappers: Sequence[str] = ()
    silent_wrappers: Sequence[str] = ()

    @property
    def networks(self) -> dict[str, PolicyDesign]:
        """The policies that are not scripted."""
        return {name: design for name, design in self.policies.items() if not design.is_scripted}

    @property
    def agents_at_once(self) -> dict[str, int]:
        """For each network, how many agents it plays in a step of the env."""
        agents = list(self.agent_policies.values())
        return {
            name: max(1, min(agents.count(name), self.most_agents_at_once))
            for name in self.networks
        }

    @property
    def effective_plan(self) -> Plan:
        """With the placement's choices, which is how RLlib gets it and how we record it."""
        return self.plan.adjusted(*self.placement.choices)

    @property
    def is_multi_agent(self) -> bool:
        return self.policy_mapping is not None

    @property
    def normalises_rewards_outside(self) -> bool:
        """On RLlib's own path, the env's NormalizeReward moves to where no score is counted."""
        is_wanted = self.plan.option("normalize_rewards") is not False
        is_removed = normalisers.REWARDS in self.removed_wrappers
        return is_wanted and is_removed and not (self.is_fast or self.is_multi_agent)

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
        preparation = self.creator.preparation
        design = next(iter(self.policies.values()))
        return EnvSetup(
            custom=self.creator.custom,
            config=kept,
            omitted_config_keys=[str(key) for key in env_config if key not in kept],
            horizon=self.plan.config.get("horizon"),
            agent_policies=agent_policies if self.is_multi_agent else None,
            wrappers=[
                _as_json(wrapper) | ({IN_GRAPH: True} if place in design.held.places else {})
                for place, wrapper in enumerate(preparation.wrappers)
            ],
            removed_wrappers=list(self.removed_wrappers),
            expected_wrappers=list(self.expected_wrappers),
            silent_wrappers=list(self.silent_wrappers),
            wrapped_space=design.wrapped_space.to_json() if design.held.observations else None,
            mask_source=preparation.mask_source,
            preprocess=asdict(preparation.preprocess) if preparation.preprocess else None,
        )


def _as_json(wrapper: Wrapper) -> dict[str, Any]:
    if wrapper.is_harmless and survives_json("arguments", wrapper.arguments):
        return {"name": wrapper.name, "arguments": shown((), wrapper.arguments)}
    return {"name": wrapper.name}
