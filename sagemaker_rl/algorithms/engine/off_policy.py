"""The training step and the learner that all algorithms with a replay buffer share."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights
from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine.learner import FastLearner
from sagemaker_rl.algorithms.engine.loop import FastAlgorithm
from sagemaker_rl.algorithms.engine.replay import ArrayReplay, Transitions
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY
from sagemaker_rl.experience.batch import Array, Experience


class OffPolicy(FastAlgorithm):
    keeps_every_step = True

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> ArrayReplay:
        settings = config.replay_buffer_config
        return ArrayReplay(
            settings["capacity"], settings["alpha"] if "Prioritized" in settings["type"] else None
        )

    def sample_and_learn(self) -> None:
        """A whole iteration's rounds, since RLlib's bookkeeping between two steps takes longer than
        an update.
        """
        config = self.config
        buffer = self.local_replay_buffer
        collections, updates = calculate_rr_weights(config)
        goal = self.steps + max(1, config.min_sample_timesteps_per_iteration)
        while self.steps < goal:
            for _ in range(collections):
                for part in self.collect():
                    self.keep(part)
            if (
                self.steps >= config.num_steps_sampled_before_learning_starts
                and buffer.get_num_timesteps()
            ):
                for _ in range(updates):
                    self._update_once()
                self.hand_out_weights()
            if self.lacks_runners:
                return

    def keep(self, batch: Experience) -> None:
        self.local_replay_buffer.add(batch)

    def draw(self) -> Transitions:
        config = self.config
        beta = self.config.replay_buffer_config["beta"]
        batch: Transitions = self.local_replay_buffer.sample(
            config.total_train_batch_size, config.n_step, config.gamma, beta, config.clip_rewards
        )
        return batch

    def _update_once(self) -> None:
        buffer = self.local_replay_buffer
        count = self.learner_count
        batch = self.draw()
        if count == 1:
            buffer.update_priorities(self.learn([batch])[0])
        else:
            columns = zip(
                *(np.array_split(column, count) for column in vars(batch).values()), strict=True
            )
            buffer.update_priorities(
                np.concatenate(self.learn([Transitions(*own) for own in columns]))
            )


class OffPolicyLearner(FastLearner):
    def build(self) -> None:
        super().build()
        pairs = self.policy.get_target_network_pairs()
        self._mains = [parameter.data for main, _ in pairs for parameter in main.parameters()]
        self._targets = [parameter.data for _, target in pairs for parameter in target.parameters()]
        self._target_updates = 0

    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        """Leaves the gradients in the optimisers, and returns the whole loss and each sample's
        error.
        """
        loss, errors = self.differentiate_tensors(
            Transitions(*map(self.tensor, vars(batch).values()))
        )
        return float(loss), errors.cpu().numpy()

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def learn(self, batch: Transitions, env_steps: int) -> Array:
        self.follow_schedules(env_steps)
        with np.errstate(all="ignore"):
            loss, errors = self.differentiate(batch)
        self.descend(loss, len(errors))
        if self.targets_are_due():
            torch._foreach_lerp_(self._targets, self._mains, self.config.tau)
            self.last_update_ts_by_mid[DEFAULT_POLICY] = env_steps
            self._target_updates += 1
        return errors

    def targets_are_due(self) -> bool:
        waited = self._env_steps - self.last_update_ts_by_mid[DEFAULT_POLICY]
        return bool(waited >= self.config.target_network_update_freq)

    def report(self) -> Any:
        if (q_values := self.latest.pop("q_values", None)) is not None:
            self.latest |= {
                "qf_mean": q_values.mean(),
                "qf_max": q_values.max(),
                "qf_min": q_values.min(),
            }
            self.latest["td_error_mean"] = self.latest.pop("errors").mean()
        self.latest[names.LAST_TARGET_UPDATE_TS] = self.last_update_ts_by_mid[DEFAULT_POLICY]
        self.metrics.log_value(
            (DEFAULT_POLICY, names.NUM_TARGET_UPDATES), self._target_updates, reduce="lifetime_sum"
        )
        self._target_updates = 0
        for name, optimizer in self.get_optimizers_for_module(DEFAULT_POLICY):
            self.latest[f"{name}_learning_rate"] = optimizer.param_groups[0]["lr"]
        self.log_latest()
        return super().report()
