"""Makes the plan of a job that names no algorithm."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from sagemaker_rl.config.layer import AUTO, Layer
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.auto import rules
from sagemaker_rl.training.auto.random_play import play_at_random
from sagemaker_rl.training.auto.rules import Choice
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.sweep import trial_plans

Resolve = Callable[[Sequence[Layer]], Plan]
"""Merges the user's layers with those of `auto`."""
_RUN = (*TRAINING, "run")


def chosen_plan(provisional: Plan, resolve: Resolve, start: Checkpoint | None) -> Plan:
    """`start` is the checkpoint that training goes on from, whose choices are kept."""
    if start and (kept := _choices_of(start)):
        return resolve(_layers(kept)).noted("`auto` keeps the choices that the checkpoint has.")
    if provisional.get(*CONFIG, "observation_space") is not None:
        raise SettingError(
            "`auto` must try the env, which declared spaces replace. Name an algorithm in "
            "'rl.training.run'.",
            "observation_space",
        )
    play = play_at_random(_first_trial(provisional))

    def with_only(algorithm: Choice) -> Plan:
        return resolve(_layers([algorithm]))

    def settings_taken(algorithm: Choice) -> int:
        """Each algorithm drops the settings of the others."""
        settings = with_only(algorithm).settings.values()
        return len({setting.spelled for setting in settings if setting.is_given})

    # Of equals, `max` takes the first.
    algorithm = max(rules.algorithms(_first_trial(provisional), play), key=settings_taken)
    given = with_only(algorithm)
    choices = rules.settings(_first_trial(given), play)
    open_choices = [choice for choice in choices if not given.is_set_by_user(*choice.path)]
    return resolve(_layers([algorithm, *open_choices]))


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
