import pickle
import types

import jobs
import numpy as np
import pytest
from bench import replay_of
from goal_envs import Bits, Crane
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from known_envs import Cue

from sagemaker_rl.algorithms.engine.hindsight import HindsightReplay
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.goals import GoalRules
from sagemaker_rl.envs.multi_agent import adapter_for
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Style
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Experience
from sagemaker_rl.training.trials.trainer import Trainer

PAIR = Box(-1, 1000, (2,))
ENCODING = ObservationEncoding(
    AgentSpaces.from_gym(Dict(achieved_goal=PAIR, desired_goal=PAIR), Discrete(2)), Style.DEFAULT
)
STEPS_TO_GOAL = types.SimpleNamespace(
    rewards=lambda achieved, desired: (desired - achieved)[:, 1],
    terminations=lambda achieved, desired: (desired == achieved).all(axis=1),
)


def new_replay(capacity, ratio=1.0):
    return HindsightReplay(capacity, None, ratio, ENCODING, lambda: STEPS_TO_GOAL)


def fragment(episode, start, length, ends):
    """At step t of episode e, the achieved goal is (e, t). The desired one is never reached."""
    seen = np.float32([(episode, t, -1, -1) for t in range(start, start + length + 1)])
    steps = np.arange(length)
    by_fragment = ([length], seen[-1:], [False], [ends], [episode])
    return Experience(seen[:-1], steps, np.float32(steps) - 99, steps, *map(np.array, by_fragment))


def assert_goals_lie_ahead(buffer, lengths):
    batch = buffer.sample(200, 1, 0.5, 0)
    episode, t, goal_episode, goal_t = batch.observations.T
    assert (batch.next_observations == batch.observations + np.float32([0, 1, 0, 0])).all()
    assert (goal_episode == episode).all() and (goal_t > t).all()
    assert (goal_t <= [lengths[own] for own in episode]).all()
    assert (batch.rewards == goal_t - t - 1).all()
    assert (batch.discounts == 0.5 * (goal_t > t + 1)).all()


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(1, 5), st.booleans()), min_size=1, max_size=20
    ),
    st.integers(1, 30),
    st.integers(1, 3),
)
def test_a_new_goal_is_one_that_the_same_episode_reached_later(fragments, capacity, at_once):
    playing = {env: env for env in range(3)}
    lengths = {}
    parts = []
    for env, length, ends in fragments:
        episode = playing[env]
        parts.append(fragment(episode, lengths.get(episode, 0), length, ends))
        lengths[episode] = lengths.get(episode, 0) + length
        playing[env] += 3 * ends
    buffer = new_replay(capacity)
    for start in range(0, len(parts), at_once):
        buffer.add(Experience.joined(parts[start : start + at_once]))
    assert_goals_lie_ahead(buffer, lengths)
    assert len(buffer._episode_rows) <= capacity
    for later_capacity in (capacity, capacity + 7, capacity // 2 + 1):
        restored = new_replay(later_capacity)
        restored.set_state(pickle.loads(pickle.dumps(buffer.get_state())))
        assert_goals_lie_ahead(restored, lengths)
        restored.add(fragment(100, 0, 3, True))
        assert_goals_lie_ahead(restored, lengths | {100: 3})


def test_the_stored_buffer_opens():
    buffer = new_replay(6)
    buffer.set_state(pickle.loads((jobs.FIXTURES / "hindsight_replay_1.pkl").read_bytes()))
    assert_goals_lie_ahead(buffer, {0: 4, 1: 4})


def test_the_ratio_is_the_share_of_relabelled_steps_and_goals_are_uniform():
    buffer = new_replay(10, ratio=0.6)
    buffer.rng = np.random.default_rng(0)
    buffer.add(fragment(0, 0, 3, True))
    seen = buffer.sample(9000, 1, 0.5, 0).observations
    goals = seen[seen[:, 1] == 0, 3]
    shares = [np.mean(goals == t) for t in (-1, 1, 2, 3)]
    assert shares == pytest.approx([0.4, 0.2, 0.2, 0.2], abs=0.03)


def test_the_envs_methods_need_not_take_batches():
    rules = GoalRules(adapter_for(Bits({})))
    achieved = np.int8([[0, 0, 0, 1], [1, 1, 1, 1]])
    for _ in range(2):
        assert rules.rewards(achieved, np.ones_like(achieved)).tolist() == [-1, 0]
        assert rules.terminations(achieved, np.ones_like(achieved)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("env", "run", "config", "message"),
    [
        (Bits, "PPO", {}, "PPO replays no single steps"),
        (Bits, "Rainbow", {}, "Set `n_step` to 1"),
        (Bits, "DQN", {"launcher": {"fast": False}}, "needs the fast path"),
        (Bits, "DQN", {"model": {"use_lstm": True}}, "Leave `use_lstm` out"),
        (Bits, "DQN", {"env_config": {"tip": 0.5}}, "must follow from the goals alone"),
        (Cue, "DQN", {}, "must be a Dict whose `achieved_goal`"),
    ],
)
def test_it_is_refused_where_it_would_be_wrong(bench, env, run, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(env, run, hindsight_replay=True, **config)


def test_with_a_filter_goals_are_judged_in_the_envs_units_also_after_a_resume(bench):
    config = {"observation_filter": "MeanStdFilter", "hindsight_replay": True, "hindsight_ratio": 1}
    trainer = bench.trained(Crane, "TD3", **config)
    trainer.save()
    resumed = bench.keep(Trainer(trainer.spec))
    assert replay_of(resumed).sample(50, 1, 0.9, 0).observations[:, :4].min() >= 4000
    batch = resumed.algorithm.draw(DEFAULT_POLICY, 200)
    assert np.abs(batch.observations).max() <= 10
    shift, scale = resumed.algorithm.env_runner.filter.shift_and_scale(DEFAULT_POLICY, (6,))
    raw = batch.next_observations / scale + shift
    assert (batch.rewards == Crane({}).compute_reward(raw[:, :2], raw[:, 2:4], {})).all()
    assert set(batch.rewards) == {0, -100}


@pytest.mark.slow
def test_it_solves_what_plain_replay_does_not(bench):
    def share_won(hindsight):
        trainer = bench.trained(
            Bits,
            "DQN",
            iterations=12,
            env_config={"size": 10},
            hindsight_replay=hindsight,
            timesteps_per_iteration=1000,
            train_batch_size=128,
            lr=0.002,
            gamma=0.9,
            epsilon=0.2,
            target_network_update_freq=100,
            replay_buffer_config={"type": "EpisodeReplayBuffer"},
            model={"fcnet_hiddens": [128], "fcnet_activation": "relu"},
        )
        result = evaluate(bench.publish(trainer), env=Bits, episodes=50, seed=0, info=["won"])
        return result.info["won"]["last"]

    assert share_won(False) < 0.3
    assert share_won(True) > 0.9
