"""A resumed job keeps its replay buffer, whatever its type and size now are."""

import numpy as np
import pytest
from bench import replay_of
from goal_envs import Bits
from known_envs import Cues
from toy_envs import Corridor


def resumed(bench, env, run, before, after):
    first = bench.trained(env, run, iterations=2, **before)
    first.save()
    return bench.trainer(env, run, folder=first.spec.checkpoint_dir.parent, **before | after)


@pytest.mark.parametrize(
    ("change", "kept"),
    [({"buffer_size": 500}, 100), ({"buffer_size": 40}, 40), ({"prioritized_replay": True}, 100)],
)
@pytest.mark.usefixtures("on_both_paths")
def test_another_size_or_type_keeps_the_newest_steps(bench, change, kept):
    class Counting(Corridor):
        def _observation(self):
            return np.float32([self.steps / 1000] * 3)

    before = {"buffer_size": 100, "prioritized_replay": False}
    trainer = resumed(bench, Counting, "DQN", before, change)
    state = replay_of(trainer).get_state()
    if "columns" in state:
        seen = state["columns"]["observations"]
    else:
        seen = np.concatenate([own.get_observations()[:-1] for own in replay_of(trainer).episodes])
    assert sorted(np.rint(1000 * seen[:, 0])) == list(range(120 - kept, 120))
    trainer.iterate()
    assert replay_of(trainer).get_num_timesteps() == min(160, change.get("buffer_size", 100))


@pytest.mark.parametrize(
    ("env", "run", "before", "after", "kept"),
    [
        (Bits, "DQN", {}, {"hindsight_replay": True}, 120),
        (Bits, "DQN", {"hindsight_replay": True}, {"hindsight_replay": False}, 120),
        (Corridor, "ACER", {}, {"buffer_size": 80}, 80),
        (Cues, "DQN", {"buffer_size": 50}, {"buffer_size": 500}, 100),
        (Cues, "DQN", {"launcher": {"fast": False}}, {"buffer_size": 500}, 120),
    ],
)
def test_so_do_the_other_kinds_of_buffer(bench, env, run, before, after, kept):
    trainer = resumed(bench, env, run, before, after)
    assert trainer.algorithm.local_replay_buffer.get_num_timesteps() == kept
    trained = trainer.row["num_steps_trained"]
    trainer.iterate()
    assert trainer.row["num_steps_trained"] > trained


def test_a_buffer_that_cannot_be_read_is_filled_before_learning_goes_on(bench):
    after = {"launcher": {"fast": False}, "learning_starts": 100}
    trainer = resumed(bench, Cues, "DQN", {}, after)
    trained = trainer.row["num_steps_trained"]
    trainer.iterate()
    assert trainer.row["num_steps_trained"] == trained
    trainer.iterate()
    assert trainer.row["num_steps_trained"] > trained
