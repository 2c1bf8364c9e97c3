"""What a trial turned out to be, as far as that decides which settings can matter."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config.derived import epsilon_schedule, learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION, REPLAY


@dataclass(frozen=True)
class Situation:
    """One policy's view of the trial."""

    plan: Plan
    model: Mapping[str, Any]
    overrides: Mapping[str, Any]
    """The config keys that differ for this policy."""
    is_fast: bool
    is_multi_agent: bool
    sees_an_image: bool
    has_nested_images: bool
    """Whether images beside other values get convolutions."""
    has_real_actions: bool
    """Whether any part of the action is a real number."""
    has_box_actions: bool
    has_default_network: bool
    has_own_learner: bool
    has_runners: bool
    """Whether training has remote env runners, or will get some from other hosts."""

    def option(self, key: str) -> Any:
        return self.overrides.get(key, self.plan.option(key))

    def is_set(self, key: str) -> bool:
        return self.plan.is_set_by_user(*CONFIG, key) and bool(self.plan.option(key))

    @property
    def algorithm(self) -> str:
        return self.plan.algorithm.built_in

    @property
    def family(self) -> str:
        return self.plan.algorithm.family

    @property
    def replay(self) -> dict[str, Any]:
        return {
            **self.plan.algorithm.defaults["replay_buffer_config"],
            **self.plan.section(*REPLAY),
        }

    @property
    def learners(self) -> int:
        return learners_and_gpus(self.plan)[0]

    @property
    def learner_gpus(self) -> float:
        return learners_and_gpus(self.plan)[1]

    @property
    def evaluates(self) -> bool:
        return bool(self.option("evaluation_interval"))

    @property
    def has_evaluation_runners(self) -> bool:
        return self.evaluates and self.option("evaluation_num_env_runners") > 0

    @property
    def explores_in_evaluation(self) -> bool:
        return bool(self.plan.get(*EVALUATION, "explore"))

    @property
    def epsilon_moves(self) -> bool:
        schedule = epsilon_schedule(self.plan)
        return isinstance(schedule, list) and len({value for _, value in schedule}) > 1
