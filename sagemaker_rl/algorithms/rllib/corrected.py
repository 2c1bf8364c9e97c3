"""Added to any algorithm: an iteration ends with still weights, a whole filter and a true count of
its learning.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.core import ALL_MODULES
from ray.rllib.utils.metrics import (
    LEARNER_RESULTS,
    NUM_AGENT_STEPS_TRAINED_LIFETIME,
    NUM_MODULE_STEPS_TRAINED_LIFETIME,
)
from ray.rllib.utils.replay_buffers import (
    EpisodeReplayBuffer,
    MultiAgentEpisodeReplayBuffer,
    PrioritizedEpisodeReplayBuffer,
)

from sagemaker_rl.algorithms.engine.priorities import priorities_of
from sagemaker_rl.algorithms.rllib import small_replay
from sagemaker_rl.algorithms.rllib.evaluation import Evaluating
from sagemaker_rl.algorithms.rllib.league import League
from sagemaker_rl.algorithms.rllib.old_stack.old_trainer import OldWorkerSet
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.exits import ExitsAsFaults

_MODULE_STEPS = (LEARNER_RESULTS, ALL_MODULES, NUM_MODULE_STEPS_TRAINED_LIFETIME)
_AGENT_STEPS = (LEARNER_RESULTS, NUM_AGENT_STEPS_TRAINED_LIFETIME, ALL_MODULES)


def corrected(algorithm_class: type, plan: Plan) -> type:
    attributes = {
        "needs_score": "evaluation_return_mean" in (*plan.limits, plan.score and plan.score.key),
        "learns_in_background": plan.algorithm.family in ("APPO", "IMPALA"),
        "__module__": __name__,
    }
    return type(algorithm_class.__name__, (Corrected, algorithm_class), attributes)


class Corrected(League, Evaluating):
    learns_in_background = False

    @property
    def workers(self) -> OldWorkerSet:
        """For old callbacks."""
        return OldWorkerSet(self.env_runner_group)

    def step(self) -> Any:
        with ExitsAsFaults():
            return super().step()

    def training_step(self) -> Any:
        result = super().training_step()
        config = self.config
        if config.count_steps_by == "agent_steps" and config.min_train_timesteps_per_iteration:
            # RLlib waits for this count to grow, and nothing of its own adds to it.
            counted = self.metrics.peek(_AGENT_STEPS, default=0)
            trained = self.metrics.peek(_MODULE_STEPS, default=0)
            self.metrics.log_value(_AGENT_STEPS, trained - counted, reduce="lifetime_sum")
        return result

    def _run_one_training_iteration(self) -> Any:
        try:
            results, context = super()._run_one_training_iteration()
        except KeyboardInterrupt:
            # The job stops, and saves what has been learned.
            self._settle_learners()
            raise
        results.get(LEARNER_RESULTS, {}).pop(NUM_AGENT_STEPS_TRAINED_LIFETIME, None)
        if self.learns_in_background:
            self._settle_learners()
            totals = results.setdefault(LEARNER_RESULTS, {}).setdefault(ALL_MODULES, {})
            totals[NUM_MODULE_STEPS_TRAINED_LIFETIME] = self.metrics.peek(_MODULE_STEPS, default=0)
        self.gather_filter()
        return results, context

    def _settle_learners(self) -> None:
        group = self.learner_group
        answers = group._get_results(group.foreach_learner(lambda learner: learner.settle()))
        self.metrics.aggregate(
            [report for reports in answers for report in reports], key=LEARNER_RESULTS
        )

    def gather_filter(self) -> None:
        """The local runner's is the one that is saved.

        RLlib updates it only after evaluation, or even later.
        """
        group = self.env_runner_group
        if group.num_remote_workers() and (own := self.env_runner.filter):
            states = group.foreach_env_runner(
                lambda runner: runner.filter.get_state(),
                local_env_runner=False,
                timeout_seconds=self.config.sync_filters_on_rollout_workers_timeout_s,
            )
            own.merge_states(states)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> Any:
        buffer = super()._create_local_replay_buffer_if_necessary(config)
        if isinstance(buffer, MultiAgentEpisodeReplayBuffer):
            small_replay.explain_overflow(buffer)
        elif isinstance(buffer, EpisodeReplayBuffer):
            small_replay.fit_episodes_to(buffer)
        if isinstance(buffer, PrioritizedEpisodeReplayBuffer):
            update = buffer.update_priorities
            vars(buffer)["update_priorities"] = lambda priorities, module_id=None: update(
                priorities_of(priorities), module_id
            )
        return buffer
