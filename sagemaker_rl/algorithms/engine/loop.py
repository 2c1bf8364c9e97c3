"""The engine as an RLlib algorithm: it asks runners and learners for work, here or remote."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine.reward_scale import RewardScale
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.experience.batch import Batch

if TYPE_CHECKING:
    from ray.rllib.algorithms import Algorithm
else:
    Algorithm = object


class Feed(Protocol):
    """Experience that is made outside Ray.

    Both methods take how many steps have been collected so far.
    """

    def collect(self, steps: int) -> list[Batch]: ...

    def weights_changed(self, steps: int) -> None: ...


class EngineAlgorithm(Algorithm):
    """Goes before one of RLlib's algorithms, and replaces only its training step."""

    keeps_every_step = False
    """Whether a step is of use before it has been learned from."""
    feed: Feed | None = None
    """Takes the place of the env runners."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.reward_scales: dict[str, RewardScale] = defaultdict(RewardScale)
        """By policy. It is empty without `normalize_rewards`."""
        learners = self.learner_group
        self._shares_weights = learners.is_local and learners._learner.device.type == "cpu"
        self._shared: dict[str, Any] = {}
        self._share_weights()
        self._is_sampling_here = not self.env_runner_group.num_remote_workers()

    def training_step(self) -> None:
        self.steps = int(
            self.metrics.peek(
                (names.ENV_RUNNER_RESULTS, names.NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0
            )
        )
        self.counted_steps = 0
        """Those of this training step, as `count_steps_by` counts them."""
        self._seconds: Counter[str] = Counter()
        self._runner_reports: list[Any] = []
        self._is_learning = False
        self._share_weights()  # A callback may have added a policy.
        try:
            self.sample_and_learn()
        except BaseException:
            # A stopped job saves what has been learned, so that must be counted. Remote learners
            # may be busy.
            if self.keeps_every_step or self._seconds[names.LEARNER_UPDATE_TIMER]:
                self._report(with_learners=self.learner_group.is_local or not self._is_learning)
            raise
        self._report(with_learners=True)

    def sample_and_learn(self) -> None:
        raise NotImplementedError

    def collect(self) -> list[Batch]:
        """From each runner that is alive, without the steps of policies that do not learn."""
        with self._timed(names.ENV_RUNNER_SAMPLING_TIMER):
            if self.feed:
                parts = self.feed.collect(self.steps)
            elif self._is_sampling_here:
                parts = [self.env_runner.collect(self.steps)]
            else:
                answers = self.env_runner_group.foreach_env_runner(
                    "collect_and_report",
                    kwargs={"steps_before": self.steps},
                    local_env_runner=False,
                    timeout_seconds=self.config.sample_timeout_s,
                )
                parts = [batch for batch, _ in answers]
                self._runner_reports += [report for _, report in answers]
        self.steps += sum(part.env_steps for part in parts)
        self.counted_steps += sum(part.size(self.config.count_steps_by) for part in parts)
        if self.config.policies_to_train is not None:
            parts = list(map(self._of_learning_policies, parts))
        for part in parts if self.config.normalize_rewards else ():
            for policy, experience in part.by_policy.items():
                gamma = multi_agent.config_of(self.config, policy).gamma
                self.reward_scales[policy].add(experience, gamma, self.config.clip_rewards)
        return parts

    def learn(self, work: Mapping[str, Sequence[Mapping[str, Any]]]) -> dict[str, list[Any]]:
        """Takes the arguments of a policy's `learn` by policy and learner, and answers alike."""
        shared = {
            "env_steps": self.steps,
            "reward_scales": {policy: own.value for policy, own in self.reward_scales.items()},
        }
        calls = [
            {"work": {policy: own[index] for policy, own in work.items()}, **shared}
            for index in range(self.learner_count)
        ]
        self._is_learning = True
        with self._timed(names.LEARNER_UPDATE_TIMER):
            answers = self.ask_learners("learn", calls)
        self._is_learning = False
        return {policy: [answer[policy] for answer in answers] for policy in answers[0]}

    def replay_capacity(self, policy: str) -> int:
        """The setting counts the env's steps, in each of which a policy may play several agents."""
        agents = self.config.env.recipe.agents_at_once.get(policy, 1)
        return int(self.config.replay_buffer_config["capacity"] * agents)

    def hand_out_weights(self) -> None:
        if not (self._shares_weights and self._is_sampling_here):
            with self._timed(names.SYNCH_WORKER_WEIGHTS_TIMER):
                self.env_runner_group.sync_weights(
                    from_worker_or_learner_group=self.learner_group, inference_only=True
                )
        if self.feed:
            with self._timed(names.SYNCH_WORKER_WEIGHTS_TIMER):
                self.feed.weights_changed(self.steps)

    @property
    def lacks_runners(self) -> bool:
        """Then the step must end, since RLlib replaces lost runners between two steps."""
        return bool(
            self.env_runner_group.num_healthy_remote_workers() < self.config.num_env_runners
        )

    @property
    def learner_count(self) -> int:
        return max(1, int(self.config.num_learners))

    def ask_learners(self, method: str, arguments: list[dict[str, Any]]) -> list[Any]:
        group = self.learner_group
        if group.is_local:
            return [getattr(group._learner, method)(**arguments[0])]
        return list(
            group._get_results(group._worker_manager.foreach_actor(method, kwargs=arguments))
        )

    def _share_weights(self) -> None:
        if not self._shares_weights:
            return
        for name, policy in self.learner_group._learner.policies.items():
            if self._shared.get(name) is not policy and name in self.env_runner.modules:
                self.env_runner.share_weights(name, policy.module)
                self._shared[name] = policy

    def _of_learning_policies(self, batch: Batch) -> Batch:
        learning = {
            policy: experience
            for policy, experience in batch.by_policy.items()
            if multi_agent.learns(self.config, policy)
        }
        return Batch(learning, batch.env_steps)

    def _report(self, with_learners: bool) -> None:
        reports = (
            [self.env_runner.get_metrics()] if self._is_sampling_here else self._runner_reports
        )
        self.metrics.aggregate(reports, key=names.ENV_RUNNER_RESULTS)
        if with_learners and self._seconds[names.LEARNER_UPDATE_TIMER]:
            self.metrics.aggregate(
                self.ask_learners("report", [{}] * self.learner_count), key=names.LEARNER_RESULTS
            )
        for name, seconds in self._seconds.items():
            self.metrics.log_value((names.TIMERS, name), seconds, reduce="sum")

    @contextlib.contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] += time.perf_counter() - started  # type: ignore[assignment]
