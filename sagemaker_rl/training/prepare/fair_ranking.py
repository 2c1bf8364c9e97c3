"""Makes a job rank its trials by what would be served, and refuses a ranking that would mislead."""

from __future__ import annotations

from sagemaker_rl.config import stop
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.auto.random_play import play_at_random
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_SCORE = (*TRAINING, "checkpoint_score_attr")


def with_score(plan: Plan) -> Plan:
    """The reward in training is that of a policy which explores."""
    has_evaluation = plan.option("evaluation_interval") and not plan.option(
        "custom_evaluation_function"
    )
    if not plan.is_sweep or not has_evaluation or _SCORE in plan.settings:
        return plan
    return plan.adjusted(Adjustment(_SCORE, stop.EVALUATION_SCORE, "the sweep has evaluation"))


def check_test_is_apart(plan: Plan) -> None:
    keys = [key for key in plan.result_keys if key.startswith("evaluation")]
    if plan.tests_on_evaluation_data and (
        keys or (plan.is_sweep and plan.option("evaluation_interval"))
    ):
        raise SettingError(
            "The env of `evaluation_config` would both choose the model and test it, so passing "
            "would prove nothing. Give the test data of its own with "
            """`rl.launcher.test_env_config`, such as {"split": "test"}. If that env draws fresh """
            "luck for each episode, set it to {}.",
            "evaluation_config",
        )


def check_no_rivals(spec: TrialSpec, is_sweep: bool) -> None:
    """Where one agent gains what another loses, their sum says nothing of how well they play."""
    plan = spec.plan
    algorithm_spec = spec.algorithm_spec
    is_chosen = plan.score and plan.settings[_SCORE].is_given
    ranks_by_sum = is_sweep and not is_chosen and not plan.option("custom_evaluation_function")
    if not ranks_by_sum and plan.launcher.must_beat is None:
        return
    if not algorithm_spec.is_multi_agent or plan.option("observation_space") is not None:
        return
    for pair in play_at_random(plan).rivals:
        policies = [algorithm_spec.agent_policies.get(agent) for agent in pair]
        learning = [own for own in policies if own in algorithm_spec.networks]
        problem = (
            f"The agents {pair[0]!r} and {pair[1]!r} are rivals, so their summed reward cannot"
        )
        if ranks_by_sum:
            name = learning[0] if len(learning) == 1 else "POLICY"
            raise SettingError(
                f"{problem} rank the trials. Set `checkpoint_score_attr` to the reward against a "
                f"scripted opponent, policy_reward_mean/{name}, or to a result of your own "
                "evaluation function. If the sum is your goal, set it to episode_reward_mean."
            )
        if len(learning) == 2:
            raise SettingError(
                f"{problem} show that the model beats `must_beat`. Make one of them a scripted "
                "opponent. If the sum is your goal, use `required_reward`.",
                "must_beat",
            )
