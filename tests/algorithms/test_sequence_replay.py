"""Sequences from replay, against what the steps' own numbers say."""

import numpy as np
import pytest

from sagemaker_rl.algorithms.engine.replay_sequences import SequenceReplay
from sagemaker_rl.experience.batch import Experience

EPISODE = 11
GAMMA = 0.5


def filled(capacity, length, burn_in):
    """Two envs in turn. A step's observation, state, action and reward are 100 * episode + time."""
    replay = SequenceReplay(capacity, length, burn_in)
    replay.rng = np.random.default_rng(0)
    for first in range(0, 8, 2):
        for start, stop in ((0, 4), (4, 5), (5, EPISODE)):
            for episode in (first, first + 1):
                steps = 100.0 * episode + np.arange(start, stop + 1)
                ends = stop == EPISODE
                replay.add(
                    Experience(
                        observations=steps[:-1, None],
                        actions=steps[:-1],
                        rewards=steps[:-1],
                        outputs=steps[:-1],
                        lengths=np.array([stop - start]),
                        last_observations=steps[-1:, None],
                        terminated=np.array([ends and episode % 2 == 0]),
                        truncated=np.array([ends and episode % 2 == 1]),
                        episode_ids=np.array([episode]),
                        states=steps[:-1, None],
                    )
                )
    return replay


@pytest.mark.parametrize(("before", "capacity"), [(30, 30), (1000, 1000), (30, 50), (50, 30)])
@pytest.mark.parametrize(("burn_in", "n_step"), [(0, 1), (2, 3)])
def test_each_step_has_its_history_its_return_and_what_follows(before, capacity, burn_in, n_step):
    saved = filled(before, 4, burn_in).get_state()
    replay = SequenceReplay(capacity, 4, burn_in)
    replay.set_state(saved)
    batch = replay.sample(200, n_step, GAMMA, beta=0)
    flat = batch.observations.ravel()
    width = batch.observations.shape[1]
    np.testing.assert_array_equal(batch.states, batch.observations[:, 0])
    for row, step in enumerate(batch.actions):
        sequence, place = divmod(batch.places[row], width)
        history = batch.observations[sequence, : place + 1, 0]
        np.testing.assert_array_equal(history, step - np.arange(place, -1, -1))
        time = int(step % 100)
        if capacity == 1000:
            assert place >= min(burn_in, time)
        reach = min(n_step, EPISODE - time)
        assert batch.rewards[row] == sum(GAMMA**k * (step + k) for k in range(reach))
        assert flat[batch.next_observations[row]] == step + reach
        terminates = time + reach == EPISODE and step // 100 % 2 == 0
        assert batch.discounts[row] == (0 if terminates else GAMMA**reach)


def test_the_first_steps_of_an_episode_are_learned_from_as_often_as_the_others():
    batch = filled(1000, 4, burn_in=3).sample(20_000, 1, GAMMA, beta=0)
    counts = np.bincount(batch.actions.astype(int) % 100)
    assert counts.min() > 0.55 * counts.max()
