"""Makes the user's env before Ray starts, to learn its agents and spaces and see that it steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR

from sagemaker_rl.algorithms.rllib import tune_registry
from sagemaker_rl.algorithms.rllib.multi_agent import declared_spaces
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_rewards
from sagemaker_rl.envs.creators import EnvCreator, find_creator
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.envs.multi_agent import make_adapter
from sagemaker_rl.envs.vector import VectorAdapter
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.model import spaces

_STEPS_TO_MEET_AGENTS = 100


@dataclass(frozen=True)
class EnvProbe:
    creator: EnvCreator
    is_multi_agent: bool
    agents: Mapping[Any, AgentSpaces]
    observations: Mapping[Any, list[Any]]
    """A few real ones for each agent that was seen."""
    vector_size: int = 0
    """How many copies it has, if it is a vector env."""
    most_at_once: int = 1
    """How many agents may act in one step."""


def creator_for(env: Any) -> EnvCreator:
    """Like `find_creator`, but names given to `register_env` come first."""
    if isinstance(env, str) and (registered := tune_registry.lookup(ENV_CREATOR, env)):
        return EnvCreator(env, registered, custom=True)
    return find_creator(env, tune_registry.names(ENV_CREATOR))


def probe_env(plan: Plan, num_workers: int) -> EnvProbe:
    # Importing the env's module and asking for its spaces also run the user's code.
    with ExitsAsFaults():
        return _probe(plan, num_workers)


def _probe(plan: Plan, num_workers: int) -> EnvProbe:
    creator = creator_for(plan.option("env"))
    settings = plan.launcher
    context = EnvContext(plan.config.get("env_config", {}), 0, num_workers=num_workers)
    with deadline("Making the env", settings.startup_timeout_s):
        adapter = make_adapter(creator.make, context)
    agents: dict[Any, AgentSpaces] = {}
    observations: dict[Any, list[Any]] = {}
    crowds: list[int] = []
    random = np.random.default_rng(0)

    def meet(step: Step) -> Step:
        for agent in (*adapter.possible_agents(), *step.observations):
            if agent not in agents:
                agents[agent] = spaces_of(agent, adapter, plan)
        read_rewards(adapter, step)
        for agent, observation in step.observations.items():
            space = agents[agent].observation
            parts = read_observation(adapter, agent, space, observation)
            observations.setdefault(agent, []).append(spaces.join(space, parts))
        crowds.append(len(step.agents_to_act))
        return step

    with deadline("The env's first reset", settings.startup_timeout_s):
        step = meet(adapter.reset())
    for _ in range(1 if adapter.possible_agents() else _STEPS_TO_MEET_AGENTS):
        with deadline("Training stalled: a step of the env", settings.stall_timeout_s):
            actions = {
                a: LegalActions(agents[a]).draw(step.observations[a], random)
                for a in step.agents_to_act
            }
            step = meet(adapter.reset() if step.has_ended() else adapter.step(actions))
    most_at_once = len(adapter.possible_agents()) or max(crowds)
    with deadline("Closing the env", settings.startup_timeout_s):
        adapter.close()
    vector_size = adapter.size if isinstance(adapter, VectorAdapter) else 0
    return EnvProbe(
        creator, adapter.is_multi_agent, agents, observations, vector_size, most_at_once
    )


def spaces_of(agent: Any, adapter: EnvAdapter, plan: Plan) -> AgentSpaces:
    declared = declared_spaces(plan, agent) if adapter.is_multi_agent else None
    if found := declared or adapter.spaces_of(agent):
        return found
    raise UserError(
        f"The env gives no spaces for its agent {agent!r}. Set its `observation_spaces` and "
        "`action_spaces` by agent."
    )
