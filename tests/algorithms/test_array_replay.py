"""The replay buffer of arrays, against plain lists."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_rl.algorithms.engine.replay import ArrayReplay, episodes_in
from sagemaker_rl.experience.batch import Experience

# The env, the length, and how it ends.
FRAGMENTS = st.tuples(
    st.integers(0, 2), st.integers(1, 5), st.sampled_from(["cut", "cut", "terminated", "truncated"])
)


def played(fragments):
    """Step t of episode e is the observation (e, t), and pays t + 1."""
    at = {env: (env, 0) for env in range(3)}
    episodes = {}
    for env, length, ending in fragments:
        episode, start = at[env]
        steps = np.arange(start, start + length)
        at[env] = (episode, start + length) if ending == "cut" else (episode + 3, 0)
        episodes[episode] = (start + length, ending)
        observations = np.float32([(episode, t) for t in range(start, start + length + 1)])
        by_fragment = (
            [length],
            observations[-1:],
            [ending == "terminated"],
            [ending == "truncated"],
            [episode],
        )
        yield (
            episodes,
            Experience(
                observations[:-1], steps, np.float32(steps + 1), steps, *map(np.array, by_fragment)
            ),
        )


@given(
    st.lists(FRAGMENTS, min_size=1, max_size=20),
    st.integers(1, 30),
    st.integers(1, 40),
    st.integers(1, 4),
    st.integers(1, 4),
    st.booleans(),
)
def test_n_step_samples_come_from_the_newest_steps(
    fragments, capacity, later_capacity, n_step, at_once, is_prioritised
):
    *_, (episodes, _) = everything = list(played(fragments))
    parts = [part for _, part in everything]
    buffer = ArrayReplay(capacity, 0.6 if is_prioritised else None)
    for start in range(0, len(parts), at_once):
        buffer.add(Experience.joined(parts[start : start + at_once]))
    state = pickle.loads(pickle.dumps(buffer.get_state()))
    buffer = ArrayReplay(later_capacity, buffer._alpha)
    buffer.set_state(state)
    state = buffer.get_state()
    buffer.rng = np.random.default_rng(0)

    newest = set(
        map(tuple, Experience.joined(parts).observations[-min(capacity, later_capacity) :])
    )
    assert {
        tuple(row) for columns, _ in episodes_in(state) for row in columns["observations"]
    } == newest
    batch = buffer.sample(600, n_step, 0.5, beta=0.4)
    assert set(map(tuple, batch.observations)) == newest
    for (episode, t), action, reward, after, discount, _ in list(
        zip(*vars(batch).values(), strict=True)
    )[:60]:
        length, ending = episodes[episode]
        steps = int(min(n_step, length - t))
        assert (action, tuple(after)) == (t, (episode, t + steps))
        assert reward == sum((t + k + 1) * 0.5**k for k in range(steps))
        assert discount == (0 if t + steps == length and ending == "terminated" else 0.5**steps)


def test_draws_and_weights_follow_the_priorities():
    buffer = ArrayReplay(5000, alpha=0.5)
    buffer.rng = np.random.default_rng(0)
    buffer.add(next(played([(0, 2000, "cut")]))[1])
    rows = buffer.sample(50_000, 1, 0.9, beta=0.5).actions
    buffer.update_priorities(np.where(rows < 1500, 1.0, 9.0))
    batch = buffer.sample(50_000, 1, 0.9, beta=0.5)
    assert np.mean(batch.actions >= 1500) == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(batch.weights, np.where(batch.actions < 1500, 1, 3**-0.5), rtol=1e-5)
    buffer.add(next(played([(1, 1000, "cut")]))[1])
    assert np.mean(buffer.sample(50_000, 1, 0.9, beta=0.5).observations[:, 0]) == pytest.approx(
        0.5, abs=0.01
    )


def test_one_small_priority_does_not_shrink_the_weights_of_a_batch_without_it():
    buffer = ArrayReplay(5000, alpha=0.6)
    buffer.rng = np.random.default_rng(0)
    buffer.add(next(played([(0, 2000, "cut")]))[1])
    buffer.sample(1, 1, 0.9, beta=0.4)
    buffer.update_priorities(np.zeros(1))
    assert set(buffer.sample(32, 1, 0.9, beta=0.4).weights) == {1}


def test_a_range_of_n_steps_and_clipped_rewards():
    buffer = ArrayReplay(100, None)
    buffer.add(next(played([(0, 100, "cut")]))[1])
    batch = buffer.sample(500, (2, 5), 1.0, beta=0, clip_rewards=True)
    steps = (batch.next_observations - batch.observations)[:, 1]
    assert set(steps[batch.actions < 90]) == {2, 3, 4}
    assert list(batch.rewards) == list(steps)
