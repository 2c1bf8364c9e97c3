"""What a callback does takes effect on both paths, however its code is written."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from bench import collect, policy_learner_of
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from scored_envs import Course
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.compat.old_rllib import DefaultCallbacks
from sagemaker_rl.errors import UserError


def reverse_reward(episode):
    episode.set_rewards(new_data=-episode.get_rewards(-1), at_indices=-1)


class ThroughAHelper(RLlibCallback):
    def on_episode_step(self, *, episode, **_):
        reverse_reward(episode)


class AtTheEnd(RLlibCallback):
    def on_episode_end(self, *, episode, **_):
        for index in range(len(episode)):
            episode.rewards[index] *= -1


class WrapsEachEnv(RLlibCallback):
    def on_environment_created(self, *, env, **_):
        env.envs[:] = [
            gymnasium.wrappers.TransformReward(own, lambda reward: -reward) for own in env.envs
        ]


class WrapsTheVector(RLlibCallback):
    def on_environment_created(self, *, env_runner, **_):
        env_runner.env = gymnasium.wrappers.vector.TransformReward(env_runner.env, np.negative)


@pytest.mark.parametrize(
    ("run", "callbacks", "best"),
    [
        ("PPO", None, 1),
        ("PPO", ThroughAHelper, 0),
        ("PPO", AtTheEnd, 0),
        ("PPO", WrapsEachEnv, 0),
        ("A2C", {"on_episode_step": lambda info: reverse_reward(info["episode"])}, 0),
        ("DQN", ThroughAHelper, 0),
        ("DQN", WrapsTheVector, 0),
    ],
)
@pytest.mark.slow
def test_a_changed_reward_is_learned_on_the_fast_path(bench, run, callbacks, best):
    config = {"callbacks": callbacks} if callbacks else {}
    trainer = bench.trained(Corridor, run, iterations=4, gamma=0, num_envs_per_worker=2, **config)
    assert trainer.spec.algorithm_spec.is_fast
    policy = load_policy(bench.publish(trainer))
    assert {policy.act(seen) for seen in np.random.default_rng(0).uniform(-0.5, 0.5, (10, 3))} == {
        best
    }


def test_an_off_policy_algorithm_explores_and_counts_its_steps_through_a_wrapper(bench):
    trainer = bench.trained(Course, "TD3", callbacks=WrapsEachEnv, env_config={"real": True})
    columns = trainer.algorithm.local_replay_buffer.get_state()["columns"]
    assert trainer.row["timesteps_total"] == 60
    assert trainer.row["episodes_total"] == 3
    assert len(columns["rewards"]) == 60
    assert columns["rewards"].min() > 0 > trainer.row["episode_reward_max"]
    assert columns["actions"][:30].std() > 0.45


def test_changed_observations_actions_and_ends_reach_the_batch(bench):
    class Rewrites(RLlibCallback):
        def on_episode_step(self, *, episode, **_):
            episode.set_observations(new_data=np.full(3, len(episode), np.float32), at_indices=-1)
            episode.set_actions(new_data=len(episode) % 2, at_indices=-1)
            episode.is_terminated = len(episode) == 7

    runner = bench.trainer(
        Corridor, callbacks=Rewrites, train_batch_size=40, minibatch_size=40
    ).algorithm.env_runner
    collect(runner)
    batch = collect(runner, 40)
    assert batch.lengths.tolist() == [2, 7, 7, 7, 7, 7, 3]
    assert batch.terminated.tolist() == [True] * 6 + [False]
    assert batch.observations[[0, 1, 3, 4], 0].tolist() == [5, 6, 1, 2]
    assert batch.actions[:4].tolist() == [0, 1, 1, 0]
    assert batch.last_observations[:, 0].tolist() == [7] * 6 + [3]


@pytest.mark.parametrize(
    ("run", "config"), [("PPO", {"num_envs_per_worker": 3}), ("DQN", {}), ("SAC", {})]
)
def test_a_callback_that_only_looks_changes_no_weight(bench, run, config):
    class Looks(DefaultCallbacks):
        def on_episode_step(self, *, episode, **_):
            episode.user_data["seen"] = episode.last_observation_for()

    config = config | {"observation_filter": "MeanStdFilter", "env_config": {"real": run == "SAC"}}
    plain, watched = (
        bench.trained(Course, run, **config, **more) for more in ({}, {"callbacks": Looks})
    )
    assert watched.spec.algorithm_spec.is_fast
    assert np.array_equal(
        *(policy_learner_of(trainer).optimizers[0].weights for trainer in (plain, watched))
    )


@pytest.mark.parametrize("wraps", [False, True], ids=["on lanes", "sampled by RLlib"])
def test_a_filtered_observation_that_a_callback_changed_is_replayed_so(bench, wraps):
    class Zeroes(WrapsEachEnv if wraps else RLlibCallback):
        def on_episode_step(self, *, episode, **_):
            episode.set_observations(new_data=0 * episode.get_observations(-1), at_indices=-1)

    config = {"observation_filter": "MeanStdFilter", "env_config": {"real": True}}
    runner = bench.trained(Course, "TD3", callbacks=Zeroes, **config).algorithm.env_runner
    kept = collect(runner).last_observations
    assert kept.any()
    np.testing.assert_allclose(runner.filter.normalised(kept), 0, atol=1e-4)


def test_a_changed_log_probability_is_refused(bench):
    def on_episode_step(info):
        info["episode"].set_extra_model_outputs(key="action_logp", new_data=0.0, at_indices=-1)

    with pytest.raises(UserError, match="A callback changes `action_logp`"):
        bench.trained(Corridor, callbacks={"on_episode_step": on_episode_step})


def test_a_log_probability_that_fits_the_changed_action_is_taken(bench):
    def on_episode_step(info):
        episode = info["episode"]
        logits = episode.get_extra_model_outputs("action_dist_inputs", -1)
        logp = logits[1] - np.logaddexp.reduce(logits)
        episode.set_actions(new_data=1, at_indices=-1)
        episode.set_extra_model_outputs(key="action_logp", new_data=logp, at_indices=-1)

    trainer = bench.trained(Corridor, callbacks={"on_episode_step": on_episode_step})
    assert set(collect(trainer.algorithm.env_runner).actions.ravel()) == {1}


def remake(runner, length):
    runner.config.environment(env_config={"length": length})
    runner.make_env()


def set_attribute(runner, length):
    runner.env.unwrapped.set_attr("config", {"length": length})


@pytest.mark.parametrize("change", [remake, set_attribute])
@pytest.mark.usefixtures("on_both_paths")
def test_a_curriculum_changes_the_envs(bench, change):
    class Curriculum(RLlibCallback):
        def on_train_result(self, *, algorithm, **_):
            algorithm.env_runner_group.foreach_env_runner(lambda runner: change(runner, 4))

    trainer = bench.trained(
        Corridor, iterations=2, callbacks=Curriculum, metrics_num_episodes_for_smoothing=1
    )
    assert (trainer.row["episode_len_mean"], trainer.row["episodes_total"]) == (4, 12 + 30)


def note_length(episode):
    episode.user_data["steps"] = episode.length
    episode.custom_metrics = {"steps": episode.user_data["steps"]}


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.slow
def test_old_attributes_work_through_a_helper_and_the_episode_is_still_rllibs(bench):
    copies = []

    class Mixed(RLlibCallback):
        def on_episode_end(self, *, episode, base_env=None, **_):
            assert isinstance(episode, SingleAgentEpisode)
            assert base_env.get_sub_environments()[0].t == 10
            copies.extend([copy.deepcopy(episode), pickle.loads(pickle.dumps(episode))])
            note_length(episode)

        def on_train_result(self, *, algorithm, **_):
            algorithm.workers.foreach_worker(
                lambda worker: worker.foreach_env(lambda env: env.config.update(bonus=9))
            )

    row = bench.trained(Corridor, iterations=2, callbacks=Mixed).row
    assert (row["custom_metrics"]["steps_mean"], row["episode_reward_max"] >= 90) == (10, True)
    assert {(type(episode), len(episode)) for episode in copies} == {(SingleAgentEpisode, 10)}
