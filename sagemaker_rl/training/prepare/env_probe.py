"""Makes the user's env before Ray starts, to learn its agents and spaces and see that it steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR

from sagemaker_rl.algorithms.rllib import tune_registry
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs import normalisers, wrappers
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.creators import EnvCreator, find_creator
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.envs.multi_agent import make_adapter
from sagemaker_rl.envs.preparation import AgentView, Preparation
from sagemaker_rl.envs.preprocess import Preprocessor
from sagemaker_rl.envs.vector import VectorAdapter
from sagemaker_rl.errors import InputError, SettingError, UserError
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Space
from sagemaker_rl.training.prepare import env_preparation, precision
from sagemaker_rl.training.prepare.env_sample import EnvSample
from sagemaker_rl.training.prepare.precedent import Precedent
from sagemaker_rl.training.prepare.wrapper_watch import WrapperWatch


@dataclass(frozen=True)
class EnvProbe:
    creator: EnvCreator
    is_multi_agent: bool
    agents: Mapping[Any, AgentSpaces]
    """As the networks see them, after the creator's preparation."""
    observations: Mapping[Any, list[Any]]
    """A few real ones for each agent that was seen."""
    vector_size: int = 0
    """How many copies it has, if it is a vector env."""
    most_at_once: int = 1
    """How many agents may act in one step."""
    preprocessors: Mapping[Any, Preprocessor] = field(default_factory=dict)
    removed_wrappers: Sequence[str] = ()
    expected_wrappers: Sequence[str] = ()
    """Those that change observations or actions, and that the model cannot hold."""
    silent_wrappers: Sequence[str] = ()
    notices: Sequence[str] = ()


def creator_for(env: Any) -> EnvCreator:
    """Like `find_creator`, but names given to `register_env` come first."""
    if isinstance(env, str) and (registered := tune_registry.lookup(ENV_CREATOR, env)):
        return EnvCreator(env, registered, custom=True)
    return find_creator(env, tune_registry.names(ENV_CREATOR))


def probe_env(
    plan: Plan, num_workers: int, precedent: Precedent | None = None, adds_mask: bool = True
) -> EnvProbe:
    # Importing the env's module and asking for its spaces also run the user's code.
    with ExitsAsFaults():
        return _probe(plan, num_workers, precedent, adds_mask)


def _probe(plan: Plan, num_workers: int, precedent: Precedent | None, adds_mask: bool) -> EnvProbe:
    creator = creator_for(plan.option("env"))
    preparation = env_preparation.preparation_for(plan, precedent)
    removal = normalisers.Removal()
    context = EnvContext(plan.config.get("env_config", {}), 0, num_workers=num_workers)
    with deadline("Making the env", plan.launcher.startup_timeout_s):
        adapter = make_adapter(lambda own: preparation.wrap(creator.make(own), removal), context)
    watch = WrapperWatch(adapter)
    adds_mask = adds_mask and (precedent is None or bool(precedent.setup.mask_source))
    with watch.watching():
        sample = EnvSample(plan, adapter, watch, adds_mask)
    with deadline("Closing the env", plan.launcher.startup_timeout_s):
        adapter.close()
    if not preparation.removes_normalisers:
        _refuse_kept_normalisers(adapter.env)
    if culprits := watch.changing_values(removal.left_above):
        raise UserError(
            f"The wrapper {culprits[0]} changes the values that {normalisers.OBSERVATIONS} gives, "
            "so the statistics cannot become part of the model. Put it below "
            f"{normalisers.OBSERVATIONS}, or leave it out."
        )
    preparation = replace(
        preparation, removes_normalisers=bool(removal.names), mask_source=sample.mask_source
    )
    preparation = replace(preparation, held=watch.hold(preparation.wrappers, sample.agents))
    probe = EnvProbe(
        creator=replace(creator, preparation=preparation),
        is_multi_agent=adapter.is_multi_agent,
        agents=sample.agents,
        observations={},
        vector_size=adapter.size if isinstance(adapter, VectorAdapter) else 0,
        most_at_once=len(adapter.possible_agents()) or sample.most_at_once,
        removed_wrappers=list(dict.fromkeys(removal.names)),
        expected_wrappers=watch.changing,
        silent_wrappers=watch.silent,
        notices=sample.notices,
    )
    return _with_observations(probe, sample, plan, precedent)


def _refuse_kept_normalisers(env: Any) -> None:
    """They stay only if the checkpoint's job did not take them out."""
    names = wrappers.names_in(env)
    if normalisers.OBSERVATIONS in names:
        raise UserError(
            f"The env has {normalisers.OBSERVATIONS}, and the checkpoint has no place for its "
            "statistics, so the model would act wrongly. Train afresh, in a new output folder and "
            "with no `restore`, to have them moved into the model."
        )
    if normalisers.REWARDS in names:
        raise UserError(
            f"The env has {normalisers.REWARDS}, which the checkpoint's job did not take out, so "
            "no score would be the env's own. Take it out, and set `normalize_rewards` to true."
        )


def _with_observations(
    probe: EnvProbe, sample: EnvSample, plan: Plan, precedent: Precedent | None
) -> EnvProbe:
    """Agents with like spaces get the very same one, since they may swap policies."""
    filtered = env_preparation.with_filter_for(probe.removed_wrappers, plan)
    steps = probe.creator.preparation.preprocess
    agents = {}
    observations = {}
    preprocessors = {}
    notices = list(probe.notices)
    for agent, own in sample.agents.items():
        space = sample.space_of_all_like(agent)
        origins = precision.origins(space, seen) if (seen := sample.of_all_like(agent)) else {}
        space = env_preparation.with_precision(filtered, precedent, space, origins)
        notices += precision.notices(own.observation, space, origins)
        raw = [spaces.join(space, parts) for parts in sample.parts.get(agent, ())]
        if steps:
            view = AgentView(own, Preparation(preprocess=steps))
            assert view.preprocessor
            preprocessors[agent] = view.preprocessor
            _check_nothing_is_lost(view.preprocessor, space, origins)
            space = view.preprocessor.prepared_space(space)
            raw = [_preprocessed(view, observation) for observation in raw]
        agents[agent] = AgentSpaces(space, own.action)
        if raw:
            observations[agent] = [spaces.join(space, spaces.read(space, each)) for each in raw]
    return replace(
        probe,
        agents=agents,
        observations=observations,
        preprocessors=preprocessors,
        notices=list(dict.fromkeys(notices)),
    )


def _preprocessed(view: AgentView, observation: Any) -> Any:
    try:
        return view.preprocessed(observation, None)[0]
    except InputError as error:
        raise UserError(f"The env returned a bad observation: {error}") from None


def _check_nothing_is_lost(preprocessor: Preprocessor, space: Space, origins: Any) -> None:
    for index in origins.keys() & preprocessor.by_leaf.keys():
        raise SettingError(
            f"`scale` and `frame_stack` work in float32, which would round away the changes of "
            f"{precision.field_name(space, index, origins[index])}. Subtract a value near it in "
            "the env.",
            "preprocess",
        )
