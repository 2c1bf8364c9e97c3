"""The settings of population based training, from `pbt` or from Tune's scheduler object."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from ray.tune.search.sample import Domain, Function

from sagemaker_rl.config import merge, stop
from sagemaker_rl.config.layer import Layer
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.training.search.scheduling import SETTING, budget_of, refusal
from sagemaker_rl.training.search.spaces import Spaces, spaces_of

SEED = (*CONFIG, "seed")
_GENERATIONS = 8


@dataclass(frozen=True)
class PbtSettings:
    mutations: Spaces
    time_key: str
    interval: float
    burn_in: float = 0.0
    quantile: float = 0.25
    resample_probability: float = 0.25
    factors: tuple[float, ...] = (1.2, 0.8)


def read(sweep: Plan) -> tuple[Plan, PbtSettings]:
    """The sweep gains a search space for each mutated setting to which the user gave no value."""
    given = sweep.get(*SETTING)
    if given == "pbt":
        key, budget = budget_of(sweep)
        mutations = {
            path: space
            for path, space in spaces_of(sweep).items()
            if isinstance(space, Domain) and not isinstance(space, Function) and path != SEED
        }
        if not mutations:
            raise refusal(sweep, "has nothing to change. Put a search space under `config`.")
        return sweep, PbtSettings(mutations, key, budget / _GENERATIONS)
    settings = _of_scheduler(sweep, given)
    unset = {
        path: space for path, space in settings.mutations.items() if not sweep.is_set_by_user(*path)
    }
    return merge.choose(sweep, unset), settings


def _of_scheduler(sweep: Plan, scheduler: PopulationBasedTraining) -> PbtSettings:
    """Tune has no public way to read them."""
    if scheduler._custom_explore_fn:
        raise refusal(
            sweep,
            "has a `custom_explore_fn`, which is not supported. Leave it out. A change that makes "
            "the settings invalid is skipped in any case.",
        )
    score = sweep.trial_score
    metric = scheduler.metric and (stop.result_name(scheduler.metric, False) or scheduler.metric)
    if metric not in (None, score.key) or scheduler._mode not in (None, score.mode):
        raise refusal(
            sweep,
            f"has its own `metric` or `mode`, and the job ranks trials by the {score.mode} of "
            f"{score.key}. Leave them out, and set `checkpoint_score_attr` to rank by another.",
        )
    time_key = stop.result_name(scheduler._time_attr, False)
    if time_key not in stop.BUDGET_KEYS:
        raise refusal(sweep, f"must have one of {', '.join(stop.BUDGET_KEYS)} as its `time_attr`.")
    # As a layer, so that old names are translated and unknown ones refused.
    layer = Layer("the scheduler", ((CONFIG, _as_spaces(scheduler._hyperparam_mutations)),))
    return PbtSettings(
        mutations=spaces_of(merge.extend(replace(sweep, settings=_fixed(sweep)), layer)),
        time_key=str(time_key),
        interval=scheduler._perturbation_interval,
        burn_in=scheduler._burn_in_period,
        quantile=scheduler._quantile_fraction,
        resample_probability=scheduler._resample_probability,
        factors=tuple(scheduler._perturbation_factors),
    )


def _fixed(sweep: Plan) -> dict[Any, Any]:
    searched = sweep.searched_paths
    return {path: setting for path, setting in sweep.settings.items() if path not in searched}


def _as_spaces(mutation: Any) -> Any:
    if isinstance(mutation, Mapping):
        return {key: _as_spaces(own) for key, own in mutation.items()}
    if isinstance(mutation, list | tuple):
        return tune.choice(list(mutation))
    return mutation if isinstance(mutation, Domain) else tune.sample_from(lambda _: mutation())
