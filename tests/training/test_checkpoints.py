"""What a checkpoint holds, and which ones are kept."""

import errno
import json
from unittest import mock

import jobs
import numpy as np
import pytest
import tree
from bench import learner_of, replay_of
from toy_agents import Parallel
from toy_envs import Corridor, Spaces

from sagemaker_rl.algorithms.engine.replay import ArrayReplay
from sagemaker_rl.config.plan import Score
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints import replay_file
from sagemaker_rl.training.checkpoints.starting_point import check_same_network
from sagemaker_rl.training.checkpoints.store import (
    REPLAY_BUFFER,
    CheckpointStore,
    Record,
    read_checkpoint,
)

SCHEDULE = [[0, 0.01], [1000, 0.0]]


def state_of(trainer):
    learner = learner_of(trainer)
    runner = trainer.algorithm.env_runner
    buffer = replay_of(trainer)
    optimisers = {
        name: optimiser.state_dict() for name, optimiser in learner._named_optimizers.items()
    }
    tuned = {
        name: dict(getattr(learner, name, {}))
        for name in ("curr_kl_coeffs_per_module", "curr_log_alpha")
    }
    schedules = getattr(learner, "entropy_coeff_schedulers_per_module", {})
    state = {
        "weights and targets": learner.module.get_state(),
        "acting weights": runner.module.get_state(),
        "optimisers": optimisers,
        "tuned": tuned,
        "entropy": {policy: schedule.get_current_value() for policy, schedule in schedules.items()},
        "target clock": dict(getattr(learner, "last_update_ts_by_mid", {})),
        "filter": runner._env_to_module.connectors[0].shift_and_scale("default_policy", (3,)),
        "steps that exploration sees": runner.num_env_steps_sampled_lifetime,
    }
    if isinstance(buffer, ArrayReplay):
        state["buffer"] = buffer.get_state()
    elif buffer is not None:
        state["buffer"] = (
            [episode.get_observations() for episode in buffer.episodes],
            buffer._sum_segment.sum(),
        )
    return tree.map_structure(
        lambda value: np.array(value.detach() if hasattr(value, "detach") else value), state
    )


@pytest.mark.parametrize(
    ("run", "actions", "config"),
    [
        ("PPO", "discrete", {"lr": SCHEDULE, "entropy_coeff": SCHEDULE, "kl_target": 1e-9}),
        ("DQN", "discrete", {"target_network_update_freq": 50}),
        ("SAC", "uneven", {}),
    ],
)
@pytest.mark.usefixtures("on_both_paths")
def test_resume_keeps_all_state_and_goes_on(bench, tmp_path, run, actions, config):
    options = {
        "env_config": {"observations": "far", "actions": actions},
        "observation_filter": "MeanStdFilter",
    }
    first = bench.trained(Spaces, run, iterations=2, folder=tmp_path, **options, **config)
    first.save()
    second = bench.trainer(Spaces, run, folder=tmp_path, **options, **config)
    tree.map_structure_with_path(
        lambda path, old, new: np.testing.assert_equal(new, old, str(path)),
        state_of(first),
        state_of(second),
    )
    second.iterate()
    for counter in ("training_iteration", "timesteps_total", "episodes_total"):
        assert second.row[counter] == first.row[counter] * 1.5


@pytest.mark.usefixtures("on_both_paths")
def test_a_changed_learning_rate_wins_over_the_saved_optimiser(bench, tmp_path):
    bench.trained(Corridor, folder=tmp_path, lr=0.5).save()
    optimiser = learner_of(bench.trainer(Corridor, folder=tmp_path, lr=0.125)).get_optimizer()
    assert optimiser.param_groups[0]["lr"] == 0.125
    assert optimiser.state_dict()["state"][0]["step"] > 0


@pytest.mark.slow
@pytest.mark.usefixtures("on_both_paths")
def test_filter_counts_each_observation_once_across_workers_and_a_resume(bench, tmp_path):
    def count(trainer):
        return (
            trainer.algorithm.env_runner._env_to_module.connectors[0]
            ._totals["default_policy"]
            .count
        )

    options = {
        "folder": tmp_path,
        "observation_filter": "MeanStdFilter",
        "env_config": {"length": 10_000},
    }
    first = bench.trained(Corridor, iterations=3, num_workers=2, **options)
    # RLlib's runner has seen the observation that it acts on next.
    ahead = 0 if first.spec.algorithm_spec.is_fast else 1
    assert count(first) == 360 + 2 * ahead
    first.save()
    assert count(bench.trained(Corridor, **options)) == 480 + 3 * ahead


@pytest.mark.usefixtures("on_both_paths")
def test_further_training_refills_the_replay_buffer_before_it_learns(bench):
    published = read_checkpoint(bench.publish(bench.trained(Corridor, "DQN")) / "checkpoint")
    assert not published.has_replay_buffer
    trainer = bench.trained(Corridor, "DQN", restore=published, learning_starts=100)
    assert trainer.row["timesteps_total"] == 120
    assert trainer.row["num_steps_trained"] == published.record.metrics["num_steps_trained"]


@pytest.mark.usefixtures("on_both_paths")
def test_format_1_replay_buffer_of_arrays_opens(bench):
    trainer = bench.trainer("CartPole-v1", "DQN", buffer_size=50)
    replay_file.restore(trainer.algorithm, jobs.FIXTURES / "format_1/array_replay_buffer.pkl")
    assert trainer.algorithm.local_replay_buffer.get_num_timesteps() == 50
    trainer.iterate()
    assert trainer.row["num_steps_trained"] > 0


def test_format_1_checkpoint_trains_on(bench):
    stored = read_checkpoint(jobs.FIXTURES / "format_1/model/checkpoint")
    options = {"observation_filter": "MeanStdFilter", "train_batch_size": 1000, "lr": 0}
    trainer = bench.trained("CartPole-v1", restore=stored, metrics_smoothing_episodes=1, **options)
    check_same_network(stored, trainer.spec.network, resuming=False)
    assert stored.damage() is None
    assert trainer.row["timesteps_total"] == stored.record.metrics["timesteps_total"] + 1000
    assert trainer.row["episode_reward_mean"] > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"run": "DQN"}, 'the algorithm was "PPO" and is now "DQN"'),
        ({"model": {"fcnet_hiddens": [16], "fcnet_activation": "relu"}}, "fcnet_activation was"),
        ({"observation_filter": "MeanStdFilter"}, "observation_filter was false"),
        ({"env_config": {"observations": "matrix"}}, r'the observation space was "box\[3\]"'),
    ],
)
def test_a_changed_network_is_a_clear_error(bench, change, message):
    checkpoint = bench.trainer(Spaces).save()
    with pytest.raises(UserError, match=message):
        check_same_network(checkpoint, bench.spec(Spaces, **change).network, resuming=True)


def test_the_keys_that_checkpoints_store_for_the_network_keep_their_wording(bench):
    """A stored key that the present network lacks is skipped, so rewording one ends its check."""
    stored_keys = {
        "the algorithm",
        "the policies",
        "the observation space",
        "the action space",
        "the layer shapes",
        "the action bounds",
        "the bounds of the discrete observations",
        "the scale of the observations",
        "the activations",
        "the clipping of actions",
    }
    stored_keys |= set(read_checkpoint(jobs.FIXTURES / "format_1/model/checkpoint").record.network)
    assert stored_keys <= set(bench.spec(Spaces, normalize_actions=False).network)


def test_the_stored_keys_of_each_policys_network_end_in_its_name(bench):
    network = bench.spec(Parallel).network
    assert {"the layer shapes of 'flyer'", "the layer shapes of 'walker_0'"} <= set(network)


def fill(store, scores, keep, score=None):
    def write(folder):
        (folder / "weights").write_text(folder.name)
        (folder / REPLAY_BUFFER).write_text("large")

    for iteration, value in scores.items():
        store.save(Record({"training_iteration": iteration, "score": value}, {}, {}), write)
        store.prune(keep, score)
    return sorted(int(path.name.rpartition("_")[2]) for path in store.folder.glob("checkpoint_*"))


@pytest.mark.parametrize(
    ("keep", "score", "kept", "published"),
    [
        (2, None, [10, 11], 11),
        (3, Score("score"), [8, 10, 11], 8),
        (1, Score("score"), [8, 11], 8),
        (2, Score("score", higher_is_better=False), [9, 11], 9),
        (None, None, [7, 8, 9, 10, 11], 11),
    ],
)
def test_retention_keeps_the_last_and_the_best_and_never_ranks_a_missing_score(
    tmp_path, keep, score, kept, published
):
    store = CheckpointStore(tmp_path, 0)
    assert fill(store, {7: None, 8: -1, 9: -5, 10: -2, 11: None}, keep, score) == kept
    assert (store.best(score).iteration, store.latest().iteration) == (published, 11)
    with_buffer = {int(path.parent.name[-2:]) for path in store.folder.rglob(REPLAY_BUFFER)}
    assert with_buffer == {10, 11} & set(kept)


def test_marker_files_postpone_deletion_and_are_never_copied(tmp_path):
    store = CheckpointStore(tmp_path, 0)
    fill(store, {1: 0}, keep=1)
    first = store.latest()
    (first.folder / "weights.sagemaker-uploading").touch()
    store.latest().copy_to(tmp_path / "copy")
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == [
        "checkpoint.json",
        "weights",
    ]
    assert fill(store, {2: 0}, keep=1) == [1, 2]
    (first.folder / "weights.sagemaker-uploaded").touch()
    assert fill(store, {3: 0}, keep=1) == [3]


def test_failed_write_leaves_the_last_good_checkpoint(tmp_path):
    def write(folder):
        (folder / "half").touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    store = CheckpointStore(tmp_path, 0)
    fill(store, {1: 0}, keep=1)
    with pytest.raises(OSError, match="No space"):
        store.save(Record({"training_iteration": 2}, {}, {}), write)
    assert [path.name for path in store.folder.iterdir()] == [store.latest().folder.name]


def test_checkpoint_of_a_newer_format_is_refused_and_not_deleted(tmp_path):
    store = CheckpointStore(tmp_path, 0)
    fill(store, {1: 0}, keep=1)
    (store.latest().folder / "checkpoint.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(UserError, match="has format version 3"):
        store.latest()


def test_only_a_checkpoint_that_we_never_finished_is_deleted_for_being_unreadable(tmp_path):
    class Killed(BaseException):
        pass

    store = CheckpointStore(tmp_path, 0)
    fill(store, {1: 0, 2: 0, 3: 0}, keep=None)
    store.mark_stopped()
    (store.folder / "checkpoint_000003/weights").write_text("damaged")
    with mock.patch("shutil.rmtree"), pytest.raises(Killed):
        store.save(Record({"training_iteration": 4}, {}, {}), mock.Mock(side_effect=Killed))
    assert (store.was_stopped, store.recover().iteration) == (False, 2)
    assert fill(store, {3: 0}, keep=1) == [3]
    assert [path.read_text() for path in tmp_path.glob("unreadable/*/*/weights")] == ["damaged"]


@pytest.mark.parametrize(
    ("every", "expected"), [(0, [3]), (1, [1, 2, 3]), (2, [2, 3]), (100000, [3])]
)
def test_checkpoints_come_at_their_frequency_and_at_the_end(bench, every, expected):
    training = {"checkpoint_freq": every, "stop": {"training_iteration": 3}}
    trainer = bench.trainer(Corridor, training=training)
    while not trainer.is_finished:
        trainer.iterate()
        trainer.save_if_due()
    folders = trainer.spec.checkpoint_dir.glob("*/checkpoint_*")
    assert sorted(read_checkpoint(folder).iteration for folder in folders) == expected
