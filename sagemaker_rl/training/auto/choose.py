"""Makes the plan of a job that names no algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sagemaker_rl.config.layer import AUTO, Layer
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.auto import rules
from sagemaker_rl.training.auto.random_play import play_at_random
from sagemaker_rl.training.auto.rules import Choice
from sagemaker_rl.training.checkpoints.fingerprint import Fingerprints
from sagemaker_rl.training.checkpoints.setting_changes import in_problem
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.sweep import trial_plans

Resolve = Callable[[Sequence[Layer]], Plan]
"""Merges the user's layers with those of `auto`."""
_RUN = (*TRAINING, "run")
_OF_THE_NETWORK = ("model_config", "observation_filter")


def chosen_plan(
    provisional: Plan, resolve: Resolve, start: Checkpoint | None, fingerprints: Fingerprints
) -> Plan:
    """`start` is the checkpoint that training goes on from.

    Its choices are kept, but if the problem has changed, only those that its network needs.
    """
    kept = _choices_of(start) if start else []
    if start and kept:
        plan = resolve(_layers(kept))
        if plan.searched_paths or not _has_changed(plan, start, fingerprints):
            return plan.noted("`auto` keeps the choices that the checkpoint has.")
    if provisional.get(*CONFIG, "observation_space") is not None:
        raise SettingError(
            "`auto` must try the env, which declared spaces replace. Name an algorithm in "
            "'rl.training.run'.",
            "observation_space",
        )
    with fingerprints.watching():
        play = play_at_random(_first_trial(provisional))

    def with_only(algorithm: Choice) -> Plan:
        return resolve(_layers([algorithm]))

    def settings_taken(algorithm: Choice) -> int:
        """Each algorithm drops the settings of the others."""
        settings = with_only(algorithm).settings.values()
        return len({setting.spelled for setting in settings if setting.is_given})

    options = [own for own in kept if own.path == _RUN]
    # Of equals, `max` takes the first.
    algorithm = max(
        options or rules.algorithms(_first_trial(provisional), play), key=settings_taken
    )
    given = with_only(algorithm)
    choices = rules.settings(_first_trial(given), play)
    if start and kept:
        budget = given.limits.get("timesteps_total", 0)
        done = start.record.metrics["timesteps_total"]
        choices = [_begun_at(done, budget, own) for own in choices if not _is_of_network(own)]
        choices += filter(_is_of_network, kept)
    open_choices = [choice for choice in choices if not given.is_set_by_user(*choice.path)]
    return resolve(_layers([algorithm, *open_choices]))


def _has_changed(plan: Plan, start: Checkpoint, fingerprints: Fingerprints) -> bool:
    """What only the trial's checks add to the settings is taken to be as it was."""
    before = start.record.settings
    return bool(
        in_problem(before, {**before, **plan.flat_json(), **fingerprints.of_env(plan, start)})
    )


def _is_of_network(choice: Choice) -> bool:
    return any(key in choice.path for key in _OF_THE_NETWORK)


def _begun_at(done: int, budget: float, choice: Choice) -> Choice:
    """A schedule that has run out would leave a policy no way to learn a changed problem."""
    if not isinstance(choice.value, list) or not 0 < done < budget:
        return choice
    (_, first), (end, last) = choice.value
    end = done + math.ceil(end * (budget - done) / budget)
    return replace(choice, value=[[0, first], [done, first], [end, last]])


def _first_trial(plan: Plan) -> Plan:
    """A sweep's trials share the choices, which need one value of each setting."""
    return trial_plans(plan, seed=0)[0] if plan.searched_paths else plan


def _layers(choices: Iterable[Choice]) -> list[Layer]:
    return [Layer(AUTO + own.reason, ((own.path, own.value),)) for own in choices]


def _choices_of(checkpoint: Checkpoint) -> list[Choice]:
    """Each setting's source is stored, and says whether it was a choice."""
    record = checkpoint.record
    sources = record.description["params"]["sources"] if record.description else {}
    choices = [
        Choice(tuple(name.split(".")[1:]), record.settings[name], source.removeprefix(AUTO))
        for name, source in sources.items()
        if source.startswith(AUTO) and name in record.settings
    ]
    return choices if any(choice.path == _RUN for choice in choices) else []
