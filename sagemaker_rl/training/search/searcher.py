"""Sets up the Tune searcher that `search_alg` names, for the sweep's spaces and score."""

from __future__ import annotations

import copy
import warnings

from ray.tune.search import Repeater, Searcher
from ray.tune.search.sample import Domain

from sagemaker_rl.config.plan import Plan, nest
from sagemaker_rl.config.schema import CONFIG, TRAINING, dotted
from sagemaker_rl.errors import import_extra
from sagemaker_rl.training.search.spaces import Spaces

SETTING = (*TRAINING, "search_alg")


def new_searcher(sweep: Plan, spaces: Spaces, seed: int) -> Searcher:
    """Raises a `UserError` if the job cannot have the one that it names."""
    setting = sweep.settings[SETTING]

    def refusal(problem: str) -> Exception:
        return setting.error(f"The setting {setting.origin} {problem}")

    if not spaces:
        raise refusal("has nothing to search. Give a setting under `config` a search space.")
    for path, space in spaces.items():
        if not isinstance(space, Domain):
            raise refusal(f"cannot search inside the list '{dotted(path)}'. Use `tune.choice`.")
    if sweep.get(*TRAINING, "num_samples") == 1:
        raise refusal("would run only one trial. Set `num_samples` to the number of trials.")
    searcher = _optuna(seed) if setting.value == "optuna" else copy.deepcopy(setting.value)
    if isinstance(searcher, Repeater):
        raise refusal("repeats its trials, which a search never does. Give the searcher inside it.")
    score = sweep.trial_score
    if searcher.metric not in (None, score.key) or searcher.mode not in (None, score.mode):
        raise refusal(
            f"has its own `metric` or `mode`, and the job ranks trials by the {score.mode} of "
            f"{score.key}. Leave them out, and set `checkpoint_score_attr` to rank by another."
        )
    config = nest((path[len(CONFIG) :], space) for path, space in spaces.items())
    try:
        # Optuna warns of categories that a database could not hold.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            takes_spaces = searcher.set_search_properties(score.key, score.mode, config)
    except (ValueError, TypeError) as error:
        raise refusal(f"cannot search these spaces: {error}") from None
    if not takes_spaces:
        raise refusal("does not take the spaces under `config`. Make it with no `space`.")
    return searcher


def _optuna(seed: int) -> Searcher:
    optuna = import_extra("optuna", "optuna", "`search_alg` optuna")
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    return OptunaSearch(seed=seed)
