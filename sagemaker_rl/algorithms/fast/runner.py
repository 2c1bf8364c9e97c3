"""An env runner that also collects arrays. Evaluation and validation still go through RLlib's own `sample`."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from ray.rllib.utils.metrics import EPISODE_LEN_MAX, EPISODE_LEN_MIN

from sagemaker_rl.algorithms.callbacks import follows_episodes
from sagemaker_rl.algorithms.fast.actors import Actor, GreedyActor, SquashedActor, StochasticActor
from sagemaker_rl.algorithms.fast.collector import Collector
from sagemaker_rl.algorithms.fast.episode_views import EpisodeViews
from sagemaker_rl.algorithms.runners import WatchedRunner
from sagemaker_rl.experience import Experience


class FastRunner(WatchedRunner):
    actor_class: ClassVar[type[Actor]]
    _collector: Collector | None = None
    unreported_steps = 0

    def share_weights(self, module: Any) -> None:
        """Acts from the learner's own memory from now on, so that there is nothing to copy after an update."""
        theirs = dict(module.named_parameters())
        for name, parameter in self.module.named_parameters():
            parameter.data = theirs[name].data

    def collect(self, steps_before: int) -> Experience:
        """One fragment of each env. `steps_before` is how many steps all runners have taken so far."""
        config = self.config
        length = config.get_rollout_fragment_length(self.worker_index)
        with self.faults_reported():
            self._collector = self._collector or self._make_collector(steps_before)
            experience = self._collector.collect(
                length if config.batch_mode == "truncate_episodes" else None, steps_before, config.num_env_runners or 1
            )
        self.unreported_steps += len(experience)
        return experience

    def collect_and_report(self, steps_before: int) -> tuple[Experience, Any]:
        return self.collect(steps_before), self.get_metrics()

    def count_logged(self, steps: int, episodes: int) -> None:
        """Logged steps that have been learned from count as played ones do."""
        self._increase_sampled_metrics(steps, episodes)

    def get_metrics(self) -> Any:
        if self.unreported_steps:
            lengths = [length for env in self.checked_envs() for _, length in env.finished]
            self._increase_sampled_metrics(self.unreported_steps, len(lengths))
            self.unreported_steps = 0
            if lengths:
                self.metrics.log_value(EPISODE_LEN_MIN, min(lengths), reduce="min")
                self.metrics.log_value(EPISODE_LEN_MAX, max(lengths), reduce="max")
        return super().get_metrics()

    def make_actor(self, steps_before: int) -> Actor:
        # A resumed job must not draw the numbers of its first start again.
        stream = None if self.config.seed is None else [self.config.seed, self.worker_index or 0, steps_before]
        return self.actor_class(self.module, self.config, np.random.default_rng(stream))

    def _make_collector(self, steps_before: int) -> Collector:
        views = EpisodeViews(self) if any(map(follows_episodes, self._callbacks)) else None
        return Collector(self.checked_envs(), self.make_actor(steps_before), self.filter, views, self._seed)


class PPORunner(FastRunner):
    actor_class = StochasticActor


class DQNRunner(FastRunner):
    actor_class = GreedyActor


class SACRunner(FastRunner):
    actor_class = SquashedActor
