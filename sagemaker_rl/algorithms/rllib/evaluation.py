"""Evaluation during training.

Its score is that of the policy which this iteration's checkpoint would serve.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import ray
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core import COMPONENT_ENV_TO_MODULE_CONNECTOR, COMPONENT_LEARNER, COMPONENT_RL_MODULE
from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    EVALUATION_RESULTS,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)
from ray.rllib.utils.metrics.stats.base import StatsBase

from sagemaker_rl.algorithms.rllib.results import (
    CUSTOM_METRICS,
    INTERVAL,
    OWN_RESULTS,
    flat_numbers,
)
from sagemaker_rl.algorithms.rllib.runners import MOST_EXTRA_STEPS
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.intervals import interval_of_mean
from sagemaker_rl.job.log import warn

if TYPE_CHECKING:
    from ray.rllib.algorithms import Algorithm
else:
    Algorithm = object

_SOURCE = "evaluation follows training"
_DEFAULT_EPISODES = 10
_MOST_EPISODES = 500
_MEAN_RETURN = "episode_return_mean"
_SCORES = {
    **{f"episode_return_{name}": f"episode_reward_{name}" for name in ("mean", "min", "max")},
    "episode_len_mean": "episode_len_mean",
}
"""RLlib's name for each score, and its old one."""
_Answer = tuple[list[tuple[float, int]], Any]
"""A runner's returns and lengths of episodes, and its metrics."""


def adjustments(plan: Plan) -> Iterator[Adjustment]:
    """Undoes the settings under which RLlib would score weights other than the iteration's own."""
    if not plan.option("evaluation_interval"):
        return
    if plan.option("evaluation_parallel_to_training"):
        notice = (
            "Dropped `evaluation_parallel_to_training`: it would score the weights of the "
            "iteration before. Evaluation follows each iteration's training."
        )
        yield Adjustment((*CONFIG, "evaluation_parallel_to_training"), False, _SOURCE, notice)
    if plan.option("evaluation_duration") == "auto":
        notice = (
            "Dropped `evaluation_duration` auto: evaluation does not run beside training. "
            f"It plays {_DEFAULT_EPISODES} episodes."
        )
        yield Adjustment((*CONFIG, "evaluation_duration"), _DEFAULT_EPISODES, _SOURCE, notice)
        yield Adjustment((*CONFIG, "evaluation_duration_unit"), "episodes", _SOURCE)
    if plan.option("evaluation_force_reset_envs_before_iteration") is False:
        notice = (
            "Dropped `evaluation_force_reset_envs_before_iteration`: no episode may begin with "
            "older weights."
        )
        yield Adjustment(
            (*CONFIG, "evaluation_force_reset_envs_before_iteration"), True, _SOURCE, notice
        )


class _OnEvaluateEnd(RLlibCallback):
    def __init__(self, function: Callable[[dict[str, Any]], None]) -> None:
        self._function = function

    def on_evaluate_end(self, *, evaluation_metrics: dict[str, Any], **_: Any) -> None:
        self._function(evaluation_metrics)


class Evaluating(Algorithm):
    """Goes before any algorithm."""

    needs_score: ClassVar[bool] = False
    """Whether the job stops or ranks by the mean return of evaluation."""
    plays_more_episodes = False
    """Whether `evaluation_duration` is only the least number, since the job ranks by them."""
    steps_at_iteration_start = 0
    _episodes: Sequence[tuple[float, int]] = ()
    _has_warned = False
    _has_endless_episodes = False

    def setup(self, config: Any) -> None:
        super().setup(config)
        # First in line, so that the user's callbacks see the true scores.
        self.callbacks.insert(0, _OnEvaluateEnd(self._complete))

    @property
    def evaluation_returns(self) -> list[float]:
        """Of the latest evaluation, in the order of play."""
        return [float(total) for total, _ in self._episodes]

    def evaluate(self, parallel_train_future: Any = None) -> Any:
        self._episodes = []
        self._own_results: dict[str, Any] = {}
        if self.eval_env_runner_group is not None:
            self._hand_over_policy()
        results = super().evaluate(parallel_train_future)
        results[OWN_RESULTS] = self._names_of_own(results)
        if _MEAN_RETURN not in results[ENV_RUNNER_RESULTS]:
            self._warn_of_no_score()
        return results

    def _hand_over_policy(self) -> None:
        """RLlib gives a local runner no filter statistics, and skips weights that a callback has
        set.
        """
        learner = self.learner_group.get_state(
            components=f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}", inference_only=True
        )[COMPONENT_LEARNER]
        state = self.env_runner.get_state(components=COMPONENT_ENV_TO_MODULE_CONNECTOR)
        stored = ray.put({**state, COMPONENT_RL_MODULE: learner[COMPONENT_RL_MODULE]})
        self.eval_env_runner_group.foreach_env_runner(
            lambda runner: runner.begin_evaluation(ray.get(stored)),
            timeout_seconds=self.config.evaluation_sample_timeout_s,
        )
        for name in _SCORES:
            # RLlib would repeat them after an evaluation in which no episode ended.
            self.metrics.delete(EVALUATION_RESULTS, ENV_RUNNER_RESULTS, name, key_error=False)

    def _evaluate_on_local_env_runner(self, env_runner: Any) -> Any:
        # A callback asks for it, in a job with no evaluation runners.
        if env_runner is self.env_runner:
            return super()._evaluate_on_local_env_runner(env_runner)
        unit = self.config.evaluation_duration_unit
        may_overrun = not self._has_endless_episodes
        return self._score(lambda count: [env_runner.play_for_score(count, unit, may_overrun)])

    def _evaluate_with_fixed_duration(self) -> Any:
        return self._score(self._play_on_runners)

    def _play_on_runners(self, left: int) -> list[_Answer]:
        config = self.config
        group = self.eval_env_runner_group
        answers = []
        # The share of a runner that dies goes to the others.
        while left and (runners := group.healthy_worker_ids()[:left]):
            shares = {
                index: len(range(place, left, len(runners))) for place, index in enumerate(runners)
            }
            unit = config.evaluation_duration_unit
            may_overrun = not self._has_endless_episodes
            new = group.foreach_env_runner(
                lambda runner, shares=shares, unit=unit, may_overrun=may_overrun: (
                    shares[runner.worker_index],
                    runner.play_for_score(shares[runner.worker_index], unit, may_overrun),
                ),
                local_env_runner=False,
                remote_worker_ids=runners,
                timeout_seconds=config.evaluation_sample_timeout_s,
            )
            if not new:
                break
            left -= sum(share for share, _ in new)
            answers += [answer for _, answer in new]
        return answers

    def _score(self, play: Callable[[int], list[_Answer]]) -> tuple[None, int, int, list[Any]]:
        """Returns what RLlib expects of its own ways to evaluate, and then does not read."""
        in_steps = self.config.evaluation_duration_unit == "timesteps"
        answers: list[_Answer] = []
        count = self.config.evaluation_duration
        while count > 0:
            answers += (new := play(count))
            episodes = [episode for own, _ in new for episode in own]
            self._episodes = [*self._episodes, *episodes]
            count = self._more_episodes() if episodes and not in_steps else 0
        if answers and not self._episodes and in_steps:
            self._has_endless_episodes = True
        self.metrics.aggregate(
            [metrics for _, metrics in answers], key=(EVALUATION_RESULTS, ENV_RUNNER_RESULTS)
        )
        return None, 0, 0, []

    def _more_episodes(self) -> int:
        """As many as fit into half of the steps that were trained since the last evaluation."""
        if not self.plays_more_episodes:
            return 0
        sampled = self.metrics.peek((ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0)
        trained = (sampled - self.steps_at_iteration_start) * self.config.evaluation_interval
        lengths = [length for _, length in self._episodes]
        fitting = int((trained / 2 - sum(lengths)) // max(1, *lengths))
        # In small rounds, since the next episodes may be longer than any so far.
        return min(fitting, len(lengths), _MOST_EPISODES - len(lengths))

    def _evaluate_with_custom_eval_function(self) -> tuple[Any, int, int]:
        answer = self.config.custom_evaluation_function(self, self.eval_env_runner_group)
        results = answer[0] if isinstance(answer, tuple | list) and len(answer) == 3 else answer
        if not isinstance(results, Mapping):
            raise UserError(
                f"The evaluation function returned {type(results).__name__} for its results. It "
                "must return a dictionary, or (dictionary, env steps, agent steps)."
            )
        self._own_results = _plain(results)
        return self._own_results, 0, 0

    def _complete(self, results: dict[str, Any]) -> None:
        """RLlib drops what the user's function returns, and averages only the latest episodes of
        each runner.
        """
        runners = results.setdefault(ENV_RUNNER_RESULTS, {})
        self._runner_names = {*flat_numbers(runners), *_SCORES, *_SCORES.values(), *INTERVAL}
        own = dict(self._own_results)
        runners |= own.pop(ENV_RUNNER_RESULTS, {})
        results |= own
        for name, old_name in _SCORES.items():
            given = [
                part[key] for part in (own, runners) for key in (old_name, name) if key in part
            ]
            if given:
                runners[name] = given[0]
        if self._episodes:
            returns, lengths = zip(*self._episodes, strict=True)
            scores = (
                statistics.fmean(returns),
                min(returns),
                max(returns),
                statistics.fmean(lengths),
            )
            runners |= dict(zip(_SCORES, scores, strict=True))
            if len(set(self._episodes)) > 1:  # Or else they may all be one episode.
                runners |= dict(zip(INTERVAL, interval_of_mean(returns) or (), strict=False))
        results |= {
            old_name: runners[name] for name, old_name in _SCORES.items() if name in runners
        }

    def _names_of_own(self, results: Mapping[str, Any]) -> list[str]:
        """Those from the user's function or callbacks.

        A function often passes RLlib's own figures on as well.
        """
        names = {
            path: path.removeprefix(f"{ENV_RUNNER_RESULTS}/") for path in flat_numbers(results)
        }
        return [
            path
            for path, name in names.items()
            if name not in self._runner_names or name.startswith(CUSTOM_METRICS)
        ]

    def _warn_of_no_score(self) -> None:
        config = self.config
        if self._has_warned or (config.custom_evaluation_function and not self.needs_score):
            return
        self._has_warned = True
        if config.custom_evaluation_function:
            cause = (
                f"The evaluation function returns no `{_MEAN_RETURN}`. Add it, or use one of its "
                "own results."
            )
        elif self._has_endless_episodes:
            cause = (
                f"No episode ended within {MOST_EXTRA_STEPS:,} steps after `evaluation_duration`. "
                "Set `horizon`."
            )
        else:
            cause = "No evaluation runner answered in time. Raise `evaluation_sample_timeout_s`."
        warn(f"evaluation gave no `evaluation_return_mean`. {cause}")


def _plain(results: Mapping[Any, Any]) -> dict[Any, Any]:
    """A runner's `get_metrics` gives RLlib's accumulators, and not their values."""
    return {
        key: _plain(value)
        if isinstance(value, Mapping)
        else value.peek()
        if isinstance(value, StatsBase)
        else value
        for key, value in results.items()
    }
