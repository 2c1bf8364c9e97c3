"""Reads the multi-agent settings: which policies there are, and which agent each one plays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.policy.policy import PolicySpec

from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import SettingError, UserError, suggestion

SHARED_POLICY = "shared_policy"
OVERRIDES = "algorithm_config_overrides_per_module"


def declared_policies(plan: Plan) -> dict[str, PolicySpec]:
    given = plan.config.get("policies") or {}
    if not isinstance(given, Mapping | list | tuple | set):
        raise SettingError(
            "`policies` must be a list of names, or a dictionary by name.", "policies"
        )
    policies = {}
    for name in sorted(given, key=str):
        spec = given[name] if isinstance(given, Mapping) else None
        if isinstance(spec, Mapping):  # As `to_dict` writes it.
            spec = PolicySpec(**spec)
        elif isinstance(spec, list | tuple) and len(spec) == 4:
            spec = PolicySpec(*spec)
        elif spec is None:
            spec = PolicySpec()
        if not isinstance(name, str) or not isinstance(spec, PolicySpec):
            raise SettingError(
                f"The policy {name!r} must have text for a name, and be a PolicySpec or "
                "(None, observation_space, action_space, config).",
                "policies",
            )
        if spec.policy_class is not None and not spec.policy_class.__module__.startswith(
            "ray.rllib.algorithms"
        ):
            raise SettingError(
                f"The policy '{name}' has a Policy class of its own, which current RLlib cannot "
                "run. Write it as an RLModule, and give it in `rl_module_spec`.",
                "policies",
            )
        policies[name] = spec
    return policies


def declared_mapping(plan: Plan) -> Callable[..., str] | None:
    function = plan.config.get("policy_mapping_fn")
    if function is None:
        return None
    if not callable(function):
        raise SettingError(
            "`policy_mapping_fn` must be a function of the agent's id.", "policy_mapping_fn"
        )
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return functools.partial(call_mapping, function, 2 if takes_any else min(len(positional), 3))


def call_mapping(
    function: Callable[..., str], count: int, agent: Any, episode: Any = None, **_: Any
) -> str:
    """Over the years it has taken (agent), (agent, episode, worker) and (agent, episode)."""
    return function(*(agent, episode, None)[:count])


def fixed_mapping(
    agent_policies: Mapping[Any, str], agent: Any, episode: Any = None, **_: Any
) -> str:
    if agent in agent_policies:
        return agent_policies[agent]
    policy, *others = set(agent_policies.values())
    if others:
        raise UserError(
            f"The env has a new agent {agent!r}, and there are several policies. Set "
            "`policy_mapping_fn`, which says who plays it."
        )
    return policy


def draw_policies(mapping: Callable[..., str], agents: Iterable[Any]) -> dict[Any, str]:
    """For one and the same episode, since a mapping may go by that to swap sides."""
    episode = MultiAgentEpisode()
    return {agent: mapping(agent, episode) for agent in agents}


def learns(config: AlgorithmConfig, policy: str) -> bool:
    chosen = config.policies_to_train
    return chosen is None or bool(chosen(policy, None) if callable(chosen) else policy in chosen)


def is_policy_mapping(value: object) -> bool:
    return isinstance(value, functools.partial) and value.func in (call_mapping, fixed_mapping)


def assign_agents(plan: Plan, agents: Mapping[Any, AgentSpaces]) -> dict[Any, str]:
    """Each agent's policy. Where the mapping function is random, this is one draw of it."""
    policies = declared_policies(plan)
    mapping = declared_mapping(plan)
    if mapping and not policies:
        return draw_policies(mapping, agents)
    if mapping:
        assigned = draw_policies(mapping, agents)
    elif len(policies) == 1:
        assigned = dict.fromkeys(agents, next(iter(policies)))
    elif not policies and len({spaces.summary() for spaces in agents.values()}) == 1:
        return dict.fromkeys(agents, SHARED_POLICY)
    else:
        assigned = {agent: str(agent) for agent in agents}
    for agent, name in assigned.items():
        if policies and name not in policies:
            problem = (
                f"maps the agent {agent!r} to {name!r}, which is not a policy"
                if mapping
                else "is not set"
            )
            raise SettingError(
                f"`policy_mapping_fn` {problem}. {suggestion(name, policies)}", "policy_mapping_fn"
            )
    return assigned


def check_policies_to_train(
    plan: Plan, names: Collection[str], scripted: Collection[str]
) -> list[Adjustment]:
    """Takes text for one name, and refuses a choice that is empty or names something else."""
    key = "policies_to_train"
    path = (*CONFIG, key)
    given = plan.option("policies_to_train")
    if given is None and scripted:
        learning = [name for name in names if name not in scripted]
        return [Adjustment(path, learning, "the others are scripted")]
    if callable(given):
        _check_can_learn([name for name in scripted if given(name, None)])
    if given is None or callable(given):
        return []
    chosen = [given] if isinstance(given, str) else given
    if not isinstance(chosen, list | tuple | set | frozenset):
        raise SettingError(f"`{key}` must be a policy's name, a list of names or a function.", key)
    unknown = sorted(str(name) for name in chosen if not (isinstance(name, str) and name in names))
    if unknown or not chosen:
        problem = (
            f"names '{unknown[0]}', which is no policy"
            if unknown
            else "is empty, so nothing would learn"
        )
        raise SettingError(f"`{key}` {problem}. {suggestion(next(iter(unknown), ''), names)}", key)
    _check_can_learn([name for name in scripted if name in chosen])
    return [] if chosen is given else [Adjustment(path, chosen, plan.settings[path].source)]


def _check_can_learn(scripted: list[str]) -> None:
    if scripted:
        raise SettingError(
            f"The policy '{scripted[0]}' is no TorchRLModule, so it cannot learn. Take it out of "
            "`policies_to_train`.",
            "policies_to_train",
        )


def check_overridden_names(plan: Plan, names: Collection[str]) -> list[str]:
    """Returns warnings. Only a callback can add a policy later."""
    notices = []
    for name, given in (plan.config.get(OVERRIDES) or {}).items():
        if name not in names and not plan.has_callbacks:
            raise SettingError(
                f"`{OVERRIDES}` names '{name}', which is no policy. {suggestion(name, names)}",
                OVERRIDES,
            )
        if not isinstance(given, Mapping):
            raise SettingError(
                f"`{OVERRIDES}` must have a dictionary of settings for '{name}'.", OVERRIDES
            )
        if name not in names:
            notices.append(
                f"Warning: `{OVERRIDES}` names '{name}', which is no policy unless a callback "
                "adds it."
            )
    return notices


def declared_spaces(plan: Plan, agent: Any) -> AgentSpaces | None:
    """Old multi-agent envs have no spaces of their own; the script gives them for each policy."""
    policies = declared_policies(plan)
    mapping = declared_mapping(plan)
    name = (
        mapping(agent, MultiAgentEpisode())
        if mapping
        else next(iter(policies), "")
        if len(policies) == 1
        else agent
    )
    return spaces_of_spec(policies.get(name))


def spaces_of_spec(spec: PolicySpec | None) -> AgentSpaces | None:
    if spec is None or spec.observation_space is None or spec.action_space is None:
        return None
    return AgentSpaces.from_gym(spec.observation_space, spec.action_space)


def config_of(config: AlgorithmConfig, policy: str) -> Any:
    """With the policy's own settings. RLlib cannot apply them to a config that it has frozen."""
    if policy not in config._per_module_overrides and (
        own := getattr(config, OVERRIDES).get(policy)
    ):
        config._per_module_overrides[policy] = config.copy(copy_frozen=False).update_from_dict(own)
    return config._per_module_overrides.get(policy, config)
