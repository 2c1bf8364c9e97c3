"""The training step and the learner that all algorithms with a replay buffer share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.dqn import calculate_rr_weights
from ray.rllib.env.env_context import EnvContext
from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine.hindsight import HindsightReplay
from sagemaker_rl.algorithms.engine.loop import EngineAlgorithm
from sagemaker_rl.algorithms.engine.policy_learner import PolicyLearner, float_weights
from sagemaker_rl.algorithms.engine.policy_replays import PolicyReplays
from sagemaker_rl.algorithms.engine.replay import ArrayReplay, Transitions
from sagemaker_rl.algorithms.engine.replay_frames import FrameReplay
from sagemaker_rl.algorithms.engine.replay_sequences import SequenceReplay
from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.envs.goals import GoalRules
from sagemaker_rl.experience.batch import Array, Experience


class OffPolicy(EngineAlgorithm):
    keeps_every_step = True
    _goal_env: EnvAdapter | None = None

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> PolicyReplays:
        return PolicyReplays(self.new_replay)

    def new_replay(self, policy: str) -> ArrayReplay:
        settings = self.config.replay_buffer_config
        capacity = self.replay_capacity(policy)
        if memory := Memory.of(self.env_runner.modules[policy]):
            return SequenceReplay(capacity, memory.sequence_length, self.config.burn_in_len)
        alpha = settings["alpha"] if "Prioritized" in settings["type"] else None
        if self.config.hindsight_replay:
            encoding = self.config.env.recipe.policies[policy].encoding
            ratio = self.config.hindsight_ratio
            return HindsightReplay(capacity, alpha, ratio, encoding, self._goal_rules)
        has_images = len(self.env_runner.modules[policy].observation_space.shape) == 3
        return (FrameReplay if has_images else ArrayReplay)(capacity, alpha)

    def _goal_rules(self) -> GoalRules:
        """From an env of their own, since the runners' may be elsewhere."""
        # Beside rollout workers, only evaluation has the real env.
        env = self.config.evaluation_config["env"] if self.feed else self.config.env
        # An index that no other copy has.
        index = self.config.num_env_runners + self.config.evaluation_num_env_runners + 2
        context = EnvContext(self.config.env_config, 0 if self.feed else index)
        self._goal_env = env.recipe.creator.make_adapter(context)
        return GoalRules(self._goal_env)

    def cleanup(self) -> None:
        if self._goal_env:
            self._goal_env.close()
        super().cleanup()

    def sample_and_learn(self) -> None:
        """A whole iteration, since RLlib's work between two steps takes longer than an update."""
        config = self.config
        collections, updates = calculate_rr_weights(config)
        while self.counted_steps < max(1, config.min_sample_timesteps_per_iteration):
            for _ in range(collections):
                for part in self.collect():
                    for policy, experience in part.by_policy.items():
                        self.keep(policy, experience)
            replays = self._replays_to_learn_from()
            if replays and self._steps_towards_learning() >= (
                config.num_steps_sampled_before_learning_starts
            ):
                for _ in range(updates):
                    self._update_once(replays)
                self.hand_out_weights()
            if self.lacks_runners:
                return

    def keep(self, policy: str, experience: Experience) -> None:
        self.local_replay_buffer[policy].add(experience)

    def draw(self, policy: str, size: int) -> Transitions:
        config = multi_agent.config_of(self.config, policy)
        beta = config.replay_buffer_config["beta"]
        replay: ArrayReplay = self.local_replay_buffer[policy]
        batch = replay.sample(size, config.n_step, config.gamma, beta, config.clip_rewards)
        if config.replays_unfiltered and (statistics := self.env_runner.filter):
            if statistics.is_empty:
                self.gather_filter()
            return replace(
                batch,
                observations=statistics.normalised(batch.observations, policy),
                next_observations=statistics.normalised(batch.next_observations, policy),
            )
        return batch

    def _replays_to_learn_from(self) -> dict[str, ArrayReplay]:
        """A callback may have frozen a policy since it played."""
        filled = self.local_replay_buffer.filled()
        return {name: own for name, own in filled.items() if multi_agent.learns(self.config, name)}

    def remove_module(self, module_id: str, **options: Any) -> Any:
        self.local_replay_buffer.remove(module_id)
        return super().remove_module(module_id, **options)

    def _steps_towards_learning(self) -> int:
        if self.config.is_multi_agent and self.config.count_steps_by == "agent_steps":
            return max(self.steps, self.local_replay_buffer.get_num_timesteps())
        return self.steps

    def _update_once(self, replays: Mapping[str, ArrayReplay]) -> None:
        work = {
            policy: [{"batch": shard} for shard in self._shards(policy, replay)]
            for policy, replay in replays.items()
        }
        for policy, errors in self.learn(work).items():
            replays[policy].update_priorities(np.concatenate(errors))

    def _shards(self, policy: str, replay: ArrayReplay) -> list[Transitions]:
        size = self.config.total_train_batch_size
        count = self.learner_count
        if count == 1 or isinstance(replay, SequenceReplay):
            return [self.draw(policy, max(1, size // count)) for _ in range(count)]
        columns = (
            np.array_split(column, count) for column in vars(self.draw(policy, size)).values()
        )
        return [Transitions(*own) for own in zip(*columns, strict=True)]


class OffPolicyLearner(PolicyLearner):
    def build(self) -> None:
        super().build()
        pairs = self.module.get_target_network_pairs()
        self._mains = float_weights(*(main for main, _ in pairs))
        self._targets = float_weights(*(target for _, target in pairs))
        self._target_updates = 0

    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        """Leaves the gradients in the optimisers. Returns the loss and each sample's TD error."""
        loss, errors = self.differentiate_tensors(batch.converted(self.tensor))
        return float(loss), errors.cpu().numpy()

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def learn(self, batch: Transitions) -> Array:  # type: ignore[override]
        batch = replace(batch, rewards=self.scaled_rewards(batch.rewards))
        with np.errstate(all="ignore"):
            loss, errors = self.differentiate(batch)
        self.descend(loss, len(errors))
        if self.targets_are_due():
            torch._foreach_lerp_(self._targets, self._mains, self.config.tau)
            self.host.last_update_ts_by_mid[self.name] = self.env_steps
            self._target_updates += 1
        return errors

    def targets_are_due(self) -> bool:
        waited = self.env_steps - self.host.last_update_ts_by_mid[self.name]
        return bool(waited >= self.config.target_network_update_freq)

    def report(self) -> None:
        if (q_values := self.latest.pop("q_values", None)) is not None:
            self.latest["qf_mean"] = q_values.mean()
            self.latest["qf_max"] = q_values.max()
            self.latest["qf_min"] = q_values.min()
            self.latest["td_error_mean"] = self.latest.pop("errors").mean()
        self.latest[names.LAST_TARGET_UPDATE_TS] = self.host.last_update_ts_by_mid[self.name]
        self.host.metrics.log_value(
            (self.name, names.NUM_TARGET_UPDATES), self._target_updates, reduce="lifetime_sum"
        )
        self._target_updates = 0
        for name, optimizer in self.host.get_optimizers_for_module(self.name):
            self.latest[f"{name}_learning_rate"] = optimizer.param_groups[0]["lr"]
        super().report()
