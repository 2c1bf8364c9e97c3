"""Refuses `normalize_rewards` and `hindsight_replay` where they could not do their work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.envs import normalisers
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces, EnvAdapter
from sagemaker_rl.envs.checks import read_reward
from sagemaker_rl.envs.goals import ACHIEVED, DESIRED, GoalRules, judges_goals
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Composite, Leaf
from sagemaker_rl.training.prepare.env_probe import EnvProbe
from sagemaker_rl.training.prepare.fast_eligibility import obstacle

_STEPS_TO_COMPARE = 20


def checked(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> AlgorithmSpec:
    """What `auto` has chosen is left out, and not refused."""
    plan = _in_place_of_wrapper(algorithm_spec)
    for key, obstacles in (
        ("normalize_rewards", obstacles_to_rescaling(algorithm_spec)),
        ("hindsight_replay", _obstacles_to_hindsight(algorithm_spec, probe)),
    ):
        if plan.option(key) and (reason := next(obstacles, None)):
            setting = plan.settings[(*CONFIG, key)]
            if not setting.is_by_auto:
                raise setting.error(f"The setting {setting.origin} cannot be used: {reason}.")
            plan = plan.without((*CONFIG, key)).noted(f"`auto` does without `{key}`: {reason}.")
    return replace(algorithm_spec, plan=plan)


def _in_place_of_wrapper(algorithm_spec: AlgorithmSpec) -> Plan:
    plan = algorithm_spec.plan
    name = normalisers.REWARDS
    if name not in algorithm_spec.removed_wrappers:
        return plan
    scores = "Every score is in the env's own units"
    reason = next(obstacles_to_rescaling(algorithm_spec), None)
    if plan.option("normalize_rewards") is False:
        reason = "`normalize_rewards` is false"
    elif not reason:
        notice = f"`normalize_rewards` takes the place of the env's {name}. {scores}."
        return plan.adjusted(Adjustment((*CONFIG, "normalize_rewards"), True, name, notice))
    elif algorithm_spec.normalises_rewards_outside:
        return plan.noted(f"The env's {name} now serves only the learner. {scores}.")
    return plan.noted(f"Warning: the env's {name} is left out, since {reason}.")


def obstacles_to_rescaling(algorithm_spec: AlgorithmSpec) -> Iterator[str]:
    algorithm = algorithm_spec.plan.algorithm
    if algorithm.learns_from_logged_data:
        yield f"{algorithm.name} learns from logged data. Scale the data's rewards instead"
    if algorithm.built_in == "NEC":
        yield "NEC remembers returns, which a changing scale would spoil. DQN can take it"
    if not algorithm_spec.is_fast:
        yield f"it needs the fast path, and {obstacle(algorithm_spec)}"


def has_goals(agent: AgentSpaces) -> bool:
    space = agent.observation
    parts = dict(space.children) if isinstance(space, Composite) else {}
    achieved = parts.get(ACHIEVED)
    desired = parts.get(DESIRED)
    if not (isinstance(achieved, Leaf) and isinstance(desired, Leaf)):
        return False
    return spaces.summary(achieved) == spaces.summary(desired) and achieved.dtype == desired.dtype


def _obstacles_to_hindsight(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> Iterator[str]:
    plan = algorithm_spec.plan
    if not plan.algorithm.fills_a_buffer_first:
        yield f"{plan.algorithm.name} replays no single steps. DQN, SAC and TD3 do"
    yield from obstacles_to_rescaling(algorithm_spec)
    if algorithm_spec.is_multi_agent:
        yield "it needs an env with a single agent"
    design = algorithm_spec.policies[DEFAULT_POLICY]
    if not has_goals(design.encoding.agent):
        yield f"the observation must be a Dict whose `{ACHIEVED}` and `{DESIRED}` have one space"
    if design.encoding.has_origins or design.preprocessor:
        yield "the goals must reach the network as they are, with no `preprocess` or origin"
    if design.model_config.get("use_lstm"):
        yield "an LSTM's stored state belongs to the old goal. Leave `use_lstm` out"
    if plan.option("n_step") != 1:
        yield "the later steps were taken towards the old goal. Set `n_step` to 1"
    context = EnvContext(plan.config.get("env_config", {}), 0)
    with (
        deadline("Trying the env's `compute_reward`", plan.launcher.startup_timeout_s),
        contextlib.closing(probe.creator.make_adapter(context)) as adapter,
    ):
        reason = _fault_in_rewards(adapter, probe.agents[SOLO])
    if reason:
        yield reason


def _fault_in_rewards(adapter: EnvAdapter, agent: AgentSpaces) -> str | None:
    """Relabelled steps would be learned with rewards of another kind than the real ones."""
    if not judges_goals(adapter):
        return f"the env needs the method `compute_reward({ACHIEVED}, {DESIRED}, info)`"
    rules = GoalRules(adapter)
    random = np.random.default_rng(0)
    step = adapter.reset(0)
    for _ in range(_STEPS_TO_COMPARE):
        step = adapter.step({SOLO: LegalActions(agent).draw(step.observations[SOLO], random)})
        earned = read_reward(adapter, SOLO, step.rewards[SOLO])
        goals = [np.asarray(step.observations[SOLO][key])[None] for key in (ACHIEVED, DESIRED)]
        try:
            (computed,) = rules.rewards(*goals)
        except Exception as error:
            return (
                "the env's `compute_reward` must give a number from the two goals and an empty "
                f"`info`, and it failed with {diagnosis.headline(error)}"
            )
        if not np.isclose(computed, earned, rtol=1e-4, atol=0):
            return (
                f"the reward must follow from the goals alone, but `step` paid {earned:g} where "
                f"`compute_reward` gives {computed:g}"
            )
        if step.has_ended():
            step = adapter.reset()
    return None
