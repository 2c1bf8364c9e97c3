"""Fitted Q evaluation (Le et al. 2019): the model behind the direct method and the doubly robust
estimates.

An algorithm's own Q-values would not do: they are those of its greedy policy, and BC has none.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.experience.logged.episodes import Episodes, sums_to_end

_WIDTH = 64
_BATCH = 256
_ROUNDS = 40
_UPDATES_IN_ROUND = 25
_FIRST_RATE = 1e-2


class FittedQ:
    """Also sees the time, and takes a truncation for an end, so it values the same episodes as
    importance sampling.
    """

    def __init__(
        self,
        episodes: Episodes,
        observations: Array,
        actions: Array,
        policy: Array,
        gamma: float,
        on_progress: Callable[[], None],
    ) -> None:
        """The arrays have an entry for each of `episodes.rows`.

        `policy` has the probabilities of all actions.
        """
        table = episodes.rows
        steps = episodes.steps
        times = episodes.times()
        is_step = table["is_step"]
        raw = _joined(observations, times)
        self._centre = raw.mean(axis=0)
        spread = raw.std(axis=0)
        self._spread = np.where(spread > 0, spread, 1)
        rewards = table["reward"] * is_step
        # The logged returns are the first guess, which spares a round for each step of the horizon.
        targets = sums_to_end(rewards, gamma * is_step)
        self._offset = targets[steps].mean()
        self._scale = targets[steps].std() or 1.0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self._network = torch.nn.Sequential(
                *(torch.nn.Linear(raw.shape[1], _WIDTH), torch.nn.ReLU()),
                *(torch.nn.Linear(_WIDTH, _WIDTH), torch.nn.ReLU()),
                torch.nn.Linear(_WIDTH, policy.shape[1]),
            )
        optimizer = FlatAdam(list(self._network.parameters()))
        random = np.random.default_rng(0)
        inputs = self._standardised(raw)
        chosen = torch.from_numpy(actions[:, None])
        taken = (np.arange(len(actions)), actions)
        # Retrace (Munos et al. 2016), which is tree backup where the logged probability is not
        # known.
        traces = (
            np.minimum(1, policy[taken] / np.exp(np.nan_to_num(table["log_probability"]))) * is_step
        )
        counts = np.ones(len(table))
        counts[episodes.ends[episodes.has_ended]] = 0
        for finished in range(_ROUNDS):
            optimizer.param_groups[0]["lr"] = _FIRST_RATE * (1 - finished / _ROUNDS) ** 2
            wanted = torch.from_numpy((targets - self._offset) / self._scale).float()
            for rows in torch.from_numpy(random.choice(steps, (_UPDATES_IN_ROUND, _BATCH))):
                errors = self._network(inputs[rows]).gather(1, chosen[rows])[:, 0] - wanted[rows]
                optimizer.differentiate(errors.square().mean())
                optimizer.step()
            q_values = self._predicted(inputs)
            next_values = np.roll(counts * (policy * q_values).sum(axis=1), -1)
            surprises = (rewards + gamma * next_values - q_values[taken]) * is_step
            targets = q_values[taken] + sums_to_end(surprises, gamma * np.roll(traces, -1))
            on_progress()

    def q_values(self, observations: Array, times: Array) -> Array:
        return self._predicted(self._standardised(_joined(observations, times)))

    def _standardised(self, raw: Array) -> torch.Tensor:
        return torch.from_numpy((raw - self._centre) / self._spread).float()

    def _predicted(self, inputs: torch.Tensor) -> Array:
        with torch.no_grad():
            q_values: Array = self._network(inputs).double().numpy() * self._scale + self._offset
        return q_values


def _joined(observations: Array, times: Array) -> Array:
    return np.column_stack([observations.reshape(len(times), -1), times])
