"""What callbacks keep, and what they have done to the envs, comes back after a resume."""

import collections
import math
import shutil
import threading

import jobs
import numpy as np
import pytest
import ray
from bench import learner_of
from known_envs import Cues
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from toy_envs import Corridor

from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints import callbacks_file
from sagemaker_rl.training.checkpoints.store import Checkpoint

SECRET = "sk-9fQ2xLm7Vb4Tn8Rw"


def remake(runner, length):
    runner.config.environment(env_config={"length": length})
    runner.make_env()


def edit_in_place(runner, length):
    for env in runner.env.unwrapped.envs:
        env.unwrapped.config.update(length=length)


def assign(runner, length):
    runner.env.unwrapped.set_attr("config", {"length": length, "api_key": SECRET})


def curriculum(change):
    class Curriculum(RLlibCallback):
        def __init__(self):
            self.length = 2
            self.lock = threading.Lock()

        def on_train_result(self, *, algorithm, **_):
            self.length += 1
            length = self.length
            algorithm.env_runner_group.foreach_env_runner(lambda runner: change(runner, length))

    return Curriculum


def resumed(bench, first, *arguments, **config):
    first.save()
    return bench.trainer(*arguments, folder=first.spec.checkpoint_dir.parent, **config)


def next_length(trainer):
    return trainer.iterate()["hist_stats"]["episode_lengths"][-1]


@pytest.mark.parametrize("change", [remake, edit_in_place, assign])
@pytest.mark.usefixtures("on_both_paths")
def test_a_curriculum_goes_on_where_it_was(bench, change):
    config = {"callbacks": curriculum(change), "env_config": {"api_key": SECRET}}
    first = bench.trained(Corridor, iterations=2, **config)
    second = resumed(bench, first, Corridor, num_envs_per_worker=2, **config)
    env = second.algorithm.env_runner.env.unwrapped.envs[1].unwrapped
    assert (env.steps, env.config["api_key"]) == (0, SECRET)
    third = resumed(bench, second, Corridor, **config)
    assert [next_length(third), next_length(third)] == [4, 5]
    assert next_length(resumed(bench, third, Corridor, **config)) == 6
    for path in filter(lambda path: path.is_file(), first.spec.checkpoint_dir.rglob("*")):
        assert SECRET.encode() not in path.read_bytes()


def test_it_begins_anew_under_other_settings_of_the_env(bench, capsys):
    callbacks = curriculum(remake)
    first = bench.trained(Corridor, iterations=2, callbacks=callbacks)
    second = resumed(bench, first, Corridor, callbacks=callbacks, env_config={"length": 8})
    assert [next_length(second), next_length(second)] == [8, 3]
    assert "a curriculum begins anew" in capsys.readouterr().out


@pytest.mark.slow
def test_a_worker_that_is_replaced_gets_it_too(bench):
    def on_train_result(info):
        info["trainer"].workers.foreach_env(lambda env: env.config.update(length=3))

    trainer = bench.trained(Corridor, callbacks={"on_train_result": on_train_result}, num_workers=1)
    group = trainer.algorithm.env_runner_group
    ray.kill(group._worker_manager.actors()[1], no_restart=False)
    group._worker_manager.set_actor_state(1, False)
    assert next_length(trainer) == 3


class Stage:
    number = 0


class InTheRunner(RLlibCallback):
    def __init__(self):
        self.stage = Stage()
        self.seen = collections.Counter()
        self.recent = collections.deque(maxlen=2)
        self.left = {"a": 1, "b": 2}

    def on_episode_end(self, *, env, env_index, **_):
        self.stage.number += 1
        self.seen[1] += 1
        self.recent.append((np.float32(0.5), {"x"}))
        self.left.pop("a", None)
        self.best = -math.inf
        self.goal = np.int8([[1, 2]])
        self.password = "correct horse"
        env.envs[env_index].unwrapped.config = {"length": 4}

    def on_train_result(self, *, algorithm, **_):
        algorithm._counters["task"] += 1


def assert_is_restored(trainer):
    (callback,) = trainer.algorithm.env_runner._callbacks[0].instances
    assert (callback.stage.number, callback.seen[1], callback.seen[2]) == (28, 28, 0)
    assert (list(callback.recent), callback.recent.maxlen) == ([(0.5, {"x"})] * 2, 2)
    assert (callback.left, callback.best) == ({"b": 2}, -math.inf)
    np.testing.assert_array_equal(callback.goal, np.int8([[1, 2]]), strict=True)
    assert not hasattr(callback, "password")
    assert trainer.algorithm._counters["task"] == 1
    assert trainer.algorithm.env_runner.env.unwrapped.envs[0].unwrapped.config == {"length": 4}


def test_a_callback_in_a_runner_keeps_its_data_and_what_it_assigned(bench):
    first = bench.trained(Corridor, callbacks=InTheRunner)
    assert_is_restored(resumed(bench, first, Corridor, callbacks=InTheRunner))


def test_the_stored_state_opens(bench, tmp_path):
    shutil.copy(jobs.FIXTURES / "callbacks_1.json", tmp_path / "callbacks.json")
    trainer = bench.trainer(Corridor, callbacks=InTheRunner)
    callbacks_file.restore(trainer.algorithm, Checkpoint(tmp_path, trainer.save().record), True)
    assert_is_restored(trainer)


def test_a_method_in_a_dictionary_keeps_its_objects_data(bench):
    class Teacher:
        lessons = 0

        def teach(self, info):
            self.lessons += 1

    first = bench.trained(Corridor, callbacks={"on_train_result": Teacher().teach})
    teacher = Teacher()
    resumed(bench, first, Corridor, callbacks={"on_train_result": teacher.teach})
    assert teacher.lessons == 1


def adding(**spec):
    def mapping(agent, *_, **__):
        return "main" if agent == "first" else "new"

    class Adds(RLlibCallback):
        def on_train_result(self, *, algorithm, **_):
            if "new" not in algorithm.env_runner.modules:
                like = vars(RLModuleSpec.from_module(algorithm.get_module("main"))) | spec
                changes = {"new_agent_to_module_mapping_fn": mapping}
                algorithm.add_module("new", RLModuleSpec(**like), **changes)
                algorithm.remove_module("old", **changes)

    return {
        "policies": ["main", "old"],
        "policy_mapping_fn": lambda agent: "main" if agent == "first" else "old",
        "callbacks": Adds,
    }


@pytest.mark.usefixtures("on_both_paths")
def test_an_added_policy_learns_its_temperature_and_keeps_it_and_takes_adams_options(bench):
    config = {**adding(), "env_config": {"delay": 2}, "prioritized_replay": False}
    first = bench.trained(Cues, "SAC", iterations=2, adam_options={"beta2": 0.5}, **config)
    second = resumed(bench, first, Cues, "SAC", adam_options={"beta1": 0.25}, **config)
    before, after = (learner_of(own).curr_log_alpha["new"].item() for own in (first, second))
    assert before == after != 0
    for trainer, betas in ((first, (0.9, 0.5)), (second, (0.25, 0.999))):
        optimizers = learner_of(trainer)._named_optimizers
        assert "new_alpha" in optimizers
        assert {own.param_groups[0]["betas"] for own in optimizers.values()} == {betas}


def test_an_added_policy_that_a_resume_would_lose_is_refused(bench):
    with pytest.raises(UserError, match="'new' with a network that no policy in `policies` has"):
        bench.trained(Cues, **adding(model_config={"fcnet_hiddens": [3]}))
