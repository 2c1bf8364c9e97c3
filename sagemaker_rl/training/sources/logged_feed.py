"""Hands an algorithm its logged data, in shuffled passes, and estimates its policy's value on the
rest.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array, clipped_rewards
from sagemaker_rl.experience.logged import estimators, shards
from sagemaker_rl.experience.logged.episodes import Episodes, sums_to_end
from sagemaker_rl.experience.logged.rows import observations_of
from sagemaker_rl.training.sources.fitted_q import FittedQ

if TYPE_CHECKING:
    from sagemaker_rl.algorithms.engine.offline import OfflineAlgorithm
    from sagemaker_rl.experience.logged.inventory import Inventory

_ROWS_AT_ONCE = 1024
_MODEL_STEPS, _MODEL_NUMBERS = 20_000, 2**23
"""The most steps that the value model is fitted to, and the most numbers in their observations."""


def _still_working() -> None:
    heartbeat.beat.other_work += 1
    interruption.safe_point()


class LoggedFeed:
    def __init__(
        self, algorithm_spec: AlgorithmSpec, inventory: Inventory, algorithm: OfflineAlgorithm
    ) -> None:
        self._inventory = inventory
        self._plan = algorithm_spec.plan
        self._config = algorithm.config
        design = algorithm_spec.policies[DEFAULT_POLICY]
        self._encoding = design.encoding
        (self._action,) = design.actions
        self._filter = algorithm.env_runner.filter
        self._looks_to_the_end = algorithm.looks_to_the_end
        self._needs_next_observations = algorithm.needs_next_observations
        self._parts: tuple[shards.Shards, ...] = ()
        self._batches: Iterator[tuple[Transitions, int]] = iter(())

    def batch_at(self, steps: int) -> tuple[Transitions, int]:
        """The batch after `steps` have been learned from, and how many episodes' last steps are in
        it.
        """
        while (batch := next(self._batches, None)) is None:
            self._batches = self._rest_of_epoch(*divmod(steps, self.steps_in_epoch))
        return batch

    @property
    def steps_in_epoch(self) -> int:
        return sum(self._shard_sizes)

    def estimates(self, algorithm: OfflineAlgorithm) -> dict[str, float]:
        model = None
        parts = []
        for shard in self._parts[1]:
            if len(episodes := shard.only(shard.is_whole)):
                model = model or self._fitted_model(algorithm)
                parts.append(
                    estimators.episode_terms(
                        self._judged(algorithm, model, episodes), self._config.gamma
                    )
                )
        return estimators.estimates(parts) if parts else {}

    def close(self) -> None:
        for part in self._parts:
            part.close()

    @functools.cached_property
    def _shard_sizes(self) -> list[int]:
        """Reads the data, within the first iteration: there the watchdog sees progress, and a stop
        is heard.
        """
        config = self._config
        endless = bool(self._plan.option("no_done_at_end"))
        self._parts = shards.split(
            self._inventory, config.holdout_fraction, config.data_memory_mb, endless, _still_working
        )
        # A restored filter stays as the weights know it.
        fits_filter = self._filter is not None and not self._filter.get_state()[DEFAULT_POLICY]
        sizes = []
        for episodes in self._parts[0]:
            sizes.append(int(self._is_learned_from(episodes).sum()))
            for rows in _pieces(
                episodes.steps if fits_filter else episodes.steps[:0], _ROWS_AT_ONCE
            ):
                self._filter.add(self._encoded(episodes, rows))
            _still_working()
        if not any(sizes):
            cause = "With `no_done_at_end`" if endless else "Unless it terminates"
            fix = "Leave it out." if endless else "Log the next observations too."
            raise UserError(f"{cause}, a step needs a row after it, and no episode has two. {fix}")
        return sizes

    def _is_learned_from(self, episodes: Episodes) -> Array:
        return episodes.has_target if self._needs_next_observations else episodes.rows["is_step"]

    def _rest_of_epoch(self, epoch: int, done: int) -> Iterator[tuple[Transitions, int]]:
        """The order depends only on the seed and the epoch, so a resumed job goes on
        where it was.
        """
        seed = [self._config.seed or 0, epoch]
        for index in np.random.default_rng(seed).permutation(len(self._shard_sizes)).tolist():
            if done < self._shard_sizes[index]:
                yield from self._batches_of(
                    self._parts[0][index], np.random.default_rng([*seed, index + 1]), done
                )
            done = max(0, done - self._shard_sizes[index])

    def _batches_of(
        self, episodes: Episodes, random: Any, done: int
    ) -> Iterator[tuple[Transitions, int]]:
        table = episodes.rows
        gamma = self._config.gamma
        rewards = clipped_rewards(table["reward"], self._config.clip_rewards) * table["is_step"]
        if self._looks_to_the_end:
            rewards = sums_to_end(rewards, gamma * table["is_step"])
        is_used = self._is_learned_from(episodes)
        order = random.permutation(np.flatnonzero(is_used))
        for rows in _pieces(order[done:], self._config.total_train_batch_size):
            after = (
                episodes.ends[np.searchsorted(episodes.ends, rows)]
                if self._looks_to_the_end
                else rows + 1
            )
            is_over = table["terminated"][after] & ~table["is_step"][after]
            batch = Transitions(
                observations=self._observations(episodes, rows),
                actions=self._action.from_env(table["action"][rows]),
                rewards=rewards[rows].astype(np.float32),
                next_observations=self._observations(episodes, after),
                discounts=np.where(is_over, 0, gamma ** (after - rows)).astype(np.float32),
                weights=np.ones(len(rows), np.float32),
            )
            yield batch, int((~is_used[rows + 1]).sum())

    def _encoded(self, episodes: Episodes, rows: Array) -> Array:
        return self._encoding.encode_batch(
            [column[rows] for column in observations_of(episodes.rows)]
        )

    def _observations(self, episodes: Episodes, rows: Array) -> Array:
        encoded = self._encoded(episodes, rows)
        return encoded if self._filter is None else self._filter.normalised(encoded)

    def _probabilities(self, algorithm: OfflineAlgorithm, observations: Array) -> Array:
        _still_working()
        with torch.no_grad():
            return (
                algorithm.action_logits(algorithm.learner.tensor(observations))
                .double()
                .softmax(1)
                .cpu()
                .numpy()
            )

    def _fitted_model(self, algorithm: OfflineAlgorithm) -> FittedQ:
        episodes = self._model_episodes
        observations = self._observations(episodes, np.arange(len(episodes.rows)))
        policy = np.concatenate(
            [self._probabilities(algorithm, part) for part in _pieces(observations, _ROWS_AT_ONCE)]
        )
        actions = self._action.from_env(episodes.rows["action"])
        return FittedQ(episodes, observations, actions, policy, self._config.gamma, _still_working)

    @functools.cached_property
    def _model_episodes(self) -> Episodes:
        """None of them is held out, so the model's errors are independent of the episodes that
        correct them.
        """
        episodes = self._parts[0][int(np.argmax(self._shard_sizes))]
        most = min(_MODEL_STEPS, _MODEL_NUMBERS // int(np.prod(self._encoding.space.shape or ())))
        order = np.random.default_rng(0).permutation(len(episodes.lengths))
        steps_before = np.cumsum(episodes.lengths[order]) - episodes.lengths[order]
        return episodes.only((steps_before <= most)[np.argsort(order)])

    def _judged(
        self, algorithm: OfflineAlgorithm, model: FittedQ, episodes: Episodes
    ) -> estimators.JudgedSteps:
        table = episodes.rows
        steps = episodes.steps
        times = episodes.times()
        probabilities = []
        q_values = []
        for rows in _pieces(steps, _ROWS_AT_ONCE):
            observations = self._observations(episodes, rows)
            probabilities.append(self._probabilities(algorithm, observations))
            q_values.append(model.q_values(observations, times[rows]))
        return estimators.JudgedSteps(
            lengths=episodes.lengths,
            actions=self._action.from_env(table["action"][steps]),
            rewards=table["reward"][steps],
            logged_probabilities=np.exp(table["log_probability"][steps])
            if self._inventory.has_probabilities
            else None,
            probabilities=np.concatenate(probabilities),
            q_values=np.concatenate(q_values),
        )


def _pieces(array: Array, size: int) -> Iterator[Array]:
    """The last may be smaller."""
    return (array[start : start + size] for start in range(0, len(array), size))
