"""Where a trial runs: its runners, envs, learners and threads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.layer import DEFAULT
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG

_SETTINGS = (
    "num_env_runners",
    "num_envs_per_env_runner",
    "evaluation_num_env_runners",
    "rollout_fragment_length",
    "num_cpus_for_main_process",
    "num_cpus_per_learner",
    "custom_resources_for_main_process",
)


@dataclass(frozen=True)
class Placement:
    """It starts as the plan asks, and is then fitted to the hosts. The plan stays as it is."""

    num_env_runners: int
    num_envs_per_env_runner: int
    evaluation_num_env_runners: int
    rollout_fragment_length: int | str
    num_cpus_for_main_process: float
    num_cpus_per_learner: float | str
    custom_resources_for_main_process: Mapping[str, float] | None
    num_learners: int
    num_gpus_per_learner: float
    set_by_user: frozenset[str]
    threads: int = 1
    """How many the fast path's learner may use."""
    choices: tuple[Adjustment, ...] = ()
    """Each departure from the plan, with its reason."""

    @classmethod
    def asked_by(cls, plan: Plan) -> Placement:
        learners, gpus = learners_and_gpus(plan)
        return cls(
            **{key: plan.option(key) for key in _SETTINGS},
            num_learners=learners,
            num_gpus_per_learner=gpus,
            set_by_user=frozenset(key for key in _SETTINGS if plan.is_set_by_user(*CONFIG, key)),
        )

    def is_open(self, key: str) -> bool:
        """Whether neither the user nor an earlier choice has fixed it."""
        is_chosen = any(choice.path[-1] == key for choice in self.choices)
        return key not in self.set_by_user and not is_chosen

    def choose(self, key: str, value: Any, source: str, notice: str | None = None) -> Placement:
        choice = Adjustment((*CONFIG, key), value, source, notice)
        return replace(self, choices=(*self.choices, choice), **{key: value})

    def in_one_process(self) -> Placement:
        """With one env, and neither remote runners nor remote learners."""
        alone = self.choose("num_env_runners", 0, DEFAULT)
        return replace(alone.choose("num_envs_per_env_runner", 1, DEFAULT), num_learners=0)

    @property
    def notices(self) -> list[str]:
        return [choice.notice for choice in self.choices if choice.notice]
