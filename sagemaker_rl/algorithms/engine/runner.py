"""An env runner that also collects arrays.

Evaluation and validation still go through RLlib's own `sample`.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from gymnasium.wrappers.vector import DictInfoToList
from ray.rllib.utils.metrics import EPISODE_LEN_MAX, EPISODE_LEN_MIN

from sagemaker_rl.algorithms.engine.actors import Actor, GreedyActor, SquashedActor, StochasticActor
from sagemaker_rl.algorithms.engine.collector import Collector
from sagemaker_rl.algorithms.engine.episode_views import EpisodeViews, experience_of
from sagemaker_rl.algorithms.rllib.callbacks import follows_episodes
from sagemaker_rl.algorithms.rllib.runners import WatchedRunner
from sagemaker_rl.experience.batch import Experience


class FastRunner(WatchedRunner):
    actor_class: ClassVar[type[Actor]]
    _collector: Collector | None = None
    _collected_envs: tuple[Any, ...] = ()
    unreported_steps = 0

    def share_weights(self, module: Any) -> None:
        """Acts from the learner's own memory from now on, so that there is nothing to copy after an
        update.
        """
        theirs = dict(module.named_parameters())
        for name, parameter in self.module.named_parameters():
            parameter.data = theirs[name].data

    def collect(self, steps_before: int) -> Experience:
        """One fragment of each env. `steps_before` is how many steps all runners have
        taken so far.
        """
        config = self.config
        length = config.get_rollout_fragment_length(self.worker_index)
        with self.faults_reported():
            # A callback may have made the envs anew, or wrapped them.
            if (envs := (self.env, *self.env.unwrapped.envs)) != self._collected_envs:
                self._collected_envs = envs
                self._collector = (
                    None if _is_wrapped(self.env) else self._make_collector(steps_before)
                )
            if self._collector is None:
                return self._collect_through_wrappers(steps_before)
            experience = self._collector.collect(
                length if config.batch_mode == "truncate_episodes" else None,
                steps_before,
                config.num_env_runners or 1,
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
        stream = (
            None
            if self.config.seed is None
            else [self.config.seed, self.worker_index or 0, steps_before]
        )
        return self.actor_class(self.module, self.config, np.random.default_rng(stream))

    def _collect_through_wrappers(self, steps_before: int) -> Experience:
        """The collector would step the envs behind a wrapper's back, so RLlib's own sampling does
        it.
        """
        self.num_env_steps_sampled_lifetime = steps_before
        episodes = self.sample()
        ids = np.array([int(episode.id_[-15:], 16) for episode in episodes])
        return experience_of([(episode, len(episode)) for episode in episodes], ids)

    def _make_collector(self, steps_before: int) -> Collector:
        views = EpisodeViews(self) if any(map(follows_episodes, self._callbacks)) else None
        return Collector(
            self.checked_envs(), self.make_actor(steps_before), self.filter, views, self._seed
        )


def _is_wrapped(vector_env: Any) -> bool:
    """Whether it has more than the wrappers that RLlib puts on."""
    innermost = vector_env.unwrapped
    envs = vector_env.unwrapped.envs
    if type(vector_env) is not DictInfoToList or vector_env.env is not innermost:
        return True
    for env in envs:
        while type(env) in (OrderEnforcing, PassiveEnvChecker):
            env = env.env
        if env is not env.unwrapped:
            return True
    return False


class PPORunner(FastRunner):
    actor_class = StochasticActor


class DQNRunner(FastRunner):
    actor_class = GreedyActor


class SACRunner(FastRunner):
    actor_class = SquashedActor
