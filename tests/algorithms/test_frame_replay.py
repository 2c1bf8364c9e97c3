"""A buffer that holds each frame once gives the same samples as one that holds whole stacks."""

import pickle

import numpy as np
import pytest

from sagemaker_rl.algorithms.engine.replay import ArrayReplay
from sagemaker_rl.algorithms.engine.replay_frames import FrameReplay, with_whole_observations
from sagemaker_rl.experience.batch import Experience


def fragments(side, channels, episodes, longest, glitches=0.0):
    """Two envs take turns with up to 4 steps. A glitch is a stack that continues no other."""
    random = np.random.default_rng(0)

    def episode(number):
        length = int(random.integers(longest // 2, longest)) + 1
        frames = random.integers(256, size=(side, side, channels * (length + 4)), dtype=np.uint8)
        stacks = np.stack(
            [frames[..., channels * step : channels * (step + 4)] for step in range(length + 1)]
        )
        if number:
            stacks[random.random(length + 1) < glitches] += 1
        ends = np.array([number % 2 == 0])
        steps = np.arange(length)
        whole = Experience(
            stacks[:-1],
            steps,
            steps,
            steps,
            np.array([length]),
            stacks[-1:],
            ends,
            ~ends,
            np.array([number]),
        )
        return [whole.between(start, min(start + 4, length)) for start in range(0, length, 4)]

    envs = [
        [part for number in range(env, episodes, 2) for part in episode(number)] for env in (0, 1)
    ]
    return [part for pair in zip(*envs, strict=False) for part in pair]


def assert_same_samples(replay, expected):
    for buffer in (replay, expected):
        buffer.rng = np.random.default_rng(1)
    ours, theirs = (vars(buffer.sample(60, 3, 0.9, 0.4)) for buffer in (replay, expected))
    for name, column in theirs.items():
        np.testing.assert_array_equal(ours[name], column, err_msg=name)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("glitches", [0, 0.2])
def test_samples_are_the_same_as_it_fills_wraps_round_and_is_restored(channels, glitches):
    frames, whole = FrameReplay(30, None), ArrayReplay(30, None)
    for fragment in fragments(3, channels, episodes=14, longest=12, glitches=glitches):
        frames.add(fragment)
        whole.add(fragment)
        assert_same_samples(frames, whole)
    state = pickle.loads(pickle.dumps(frames.get_state()))
    assert state["columns"]["observations"].shape[-1] == channels
    for restored, given in (
        (FrameReplay(30, None), state),
        (FrameReplay(30, None), whole.get_state()),
        (ArrayReplay(30, None), with_whole_observations(state, 30)),
    ):
        restored.set_state(given)
        assert_same_samples(restored, whole)
    for capacity in (17, 45):
        resized, expected = FrameReplay(capacity, None), ArrayReplay(capacity, None)
        resized.set_state(state)
        expected.set_state(whole.get_state())
        assert_same_samples(resized, expected)


def test_a_step_of_84_by_84_by_4_takes_under_8_kb():
    replay = FrameReplay(1000, alpha=0.6)
    for fragment in fragments(84, 1, episodes=10, longest=200):
        replay.add(fragment)
    assert replay.get_num_timesteps() == 1000
    assert len(pickle.dumps(replay.get_state())) < 8000 * 1000
