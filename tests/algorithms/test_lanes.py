"""The collector gives the steps that RLlib's own sampling gives, for every kind of lane."""

import numpy as np
import pytest
from bench import Bench
from known_envs import Cue, Cues
from toy_agents import Relay, Turns
from toy_encoders import Normed

from sagemaker_rl.algorithms.engine.advantages import advantages_of
from sagemaker_rl.algorithms.engine.minibatches import sequence_rows
from sagemaker_rl.algorithms.engine.rllib_episodes import batch_of
from sagemaker_rl.experience.batch import Batch, Experience

LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 3}


def episodes_of(experience):
    """Whole ones, in an order that does not depend on who collected them."""
    whole = experience.by_episode()
    ended = np.flatnonzero(whole.terminated | whole.truncated)
    episodes = [whole.of_fragments(np.array([index])) for index in ended]
    return sorted(episodes, key=lambda own: (own.observations.tolist(), own.rewards.tolist()))


@pytest.mark.parametrize("fragment", [1, 4, 60])
def test_a_reward_goes_to_the_last_action_however_the_game_is_cut(tmp_path, fragment):
    config = {"rollout_fragment_length": fragment, "train_batch_size": 60}
    runner, _ = Bench(tmp_path).runner_and_learner(Relay, policies=["a", "b", "c"], **config)
    batch = Batch.joined([runner.collect(0) for _ in range(60 // fragment)])
    assert batch.env_steps == 60
    expected = {
        "a": ([0, 3], [1 + 2 + 3, 4], 3, True),
        "b": ([1, 4], [2 + 3 + 4, 5 + 6], 4, False),
        "c": ([2, 5], [3 + 4 + 5, 6], 6, False),
    }
    for policy, (times, rewards, last, terminated) in expected.items():
        episodes = episodes_of(batch.by_policy[policy])
        assert len(episodes) == 10
        for episode in episodes:
            assert episode.observations.argmax(axis=1).tolist() == times
            assert episode.rewards.tolist() == rewards
            assert episode.last_observations.argmax() == last
            assert (episode.terminated[0], episode.truncated[0]) == (terminated, not terminated)


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Cue, {"env_config": {"delay": 4}, "model": LSTM, "num_envs_per_worker": 2}),
        (Cue, {"env_config": {"delay": 4, "actions": "dict"}}),
        (Cues, {"env_config": {"delay": 4}, "model": LSTM}),
        (Cue, {"env_config": {"delay": 4}, "model": LSTM | {"vf_share_layers": True}}),
        (Cue, {"env_config": {"delay": 4}, "model": LSTM | {"encoder": Normed}}),
        (Cue, {"env_config": {"delay": 4}, "model": LSTM | {"fcnet_activation": "elu"}}),
        # At a cut within a game of turns, RLlib's episodes lose the state of an agent that waits.
        (Turns, {"policies": ["white", "black"], "model": LSTM, "rollout_fragment_length": 6}),
    ],
)
def test_it_collects_what_rllib_samples(tmp_path, env, config):
    options = {"explore": False, "rollout_fragment_length": 3, **config}
    (ours, _), (theirs, _) = (Bench(tmp_path).runner_and_learner(env, **options) for _ in range(2))
    theirs.module.set_state(ours.module.get_state())
    collected = Batch.joined([ours.collect(0) for _ in range(10)])
    sampled = Batch.joined([batch_of(theirs.sample(), theirs.modules) for _ in range(10)])
    assert collected.env_steps == sampled.env_steps
    assert set(collected.by_policy) == set(sampled.by_policy)
    for policy, experience in collected.by_policy.items():
        expected = episodes_of(sampled.by_policy[policy])
        assert len(expected) > 3
        for own, other in zip(episodes_of(experience), expected, strict=True):
            for name, column in vars(own).items():
                if column is not None and name != "episode_ids":
                    np.testing.assert_allclose(column, vars(other)[name], atol=1e-5, err_msg=name)


def test_a_batch_in_agent_steps_counts_each_agent(bench):
    trainer = bench.trained(Cues, count_steps_by="agent_steps", train_batch_size=120)
    assert trainer.row["timesteps_total"] == 60
    assert trainer.row["policy_returns"] == {"shared_policy": pytest.approx(1, abs=0.4)}


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.timeout(60)
@pytest.mark.parametrize("least", ["sample", "train"])
def test_an_iteration_ends_by_agent_steps(bench, least):
    sizes = {"train_batch_size": 40, "minibatch_size": 40, "num_epochs": 1}
    sizes[f"min_{least}_timesteps_per_iteration"] = 120
    trainer = bench.trained(Cues, count_steps_by="agent_steps", **sizes)
    trainer.iterate()
    # RLlib's own batches are a little over their size.
    assert trainer.row["timesteps_total"] == pytest.approx(120, abs=0 if bench.fast else 60)
    assert list(trainer.row["learners"]) == ["shared_policy"]


@pytest.mark.timeout(60)
def test_an_iteration_of_replay_ends_by_agent_steps_and_counts_each_agents(bench):
    sizes = {"min_sample_timesteps_per_iteration": 120, "rollout_fragment_length": 4}
    trainer = bench.trained(Cues, "DQN", count_steps_by="agent_steps", **sizes)
    assert trainer.row["timesteps_total"] == 60
    counts = trainer.algorithm.metrics.peek(("env_runners", "num_agent_steps_sampled_lifetime"))
    assert list(counts.values()) == [60, 60]


def test_episodes_keep_their_order_whatever_their_ids():
    values = np.arange(4, dtype=np.float32)
    ones = np.ones(4, np.int64)
    ends = np.zeros(4, bool)
    ids = np.array([9, 2, 9, 5])
    whole = Experience(values, values, values, values, ones, values, ends, ends, ids).by_episode()
    assert whole.rewards.tolist() == [0, 2, 1, 3]
    assert whole.episode_ids.tolist() == [9, 2, 5]


def test_sequences_hold_each_step_once_and_never_cross_a_fragment():
    rows, is_step = sequence_rows(np.array([1, 7, 3]), longest=3)
    assert [own[real].tolist() for own, real in zip(rows, is_step, strict=True)] == [
        [0],
        [1, 2, 3],
        [4, 5, 6],
        [7],
        [8, 9, 10],
    ]


def test_advantages_of_many_short_fragments_are_those_of_each_alone():
    random = np.random.default_rng(0)
    lengths = random.integers(1, 6, 300)
    rewards, values = random.normal(size=(2, lengths.sum())).astype(np.float32)
    last_values = random.normal(size=300).astype(np.float32)
    ends = random.random(300) < 0.5
    batch = Experience(values, values, rewards, values, lengths, last_values, ends, ~ends, lengths)
    alone = [batch.of_fragments(np.array([index])) for index in range(300)]
    expected = [
        advantages_of(own, own.observations, own.last_observations, 0.9, 0.8) for own in alone
    ]
    together = advantages_of(batch, values, last_values, 0.9, 0.8)
    np.testing.assert_allclose(together, np.concatenate(expected), atol=1e-6)
