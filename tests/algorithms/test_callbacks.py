import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from toy_envs import Corridor

from sagemaker_rl.compat.old_rllib import DefaultCallbacks
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.trials.progress import log_line


class Current(RLlibCallback):
    def on_episode_step(self, *, episode, **_):
        episode.custom_data["sum"] = episode.custom_data.get("sum", 0) + episode.get_infos(-1)["t"]

    def on_episode_end(self, *, episode, metrics_logger, env, env_index, **_):
        assert env.envs[env_index].unwrapped.t == 10
        metrics_logger.log_value("clock", episode.custom_data["sum"])

    def on_train_result(self, *, result, **_):
        result["seen"] = result["env_runners"]["episode_len_mean"]


class Old(DefaultCallbacks):
    def on_episode_start(self, worker, base_env, policies, episode, **kwargs):
        super().on_episode_start(
            worker=worker, base_env=base_env, policies=policies, episode=episode
        )
        assert episode.length == 0
        episode.user_data["ticks"] = []

    def on_episode_step(self, worker, base_env, episode, env_index):
        assert base_env.get_unwrapped()[env_index].t == episode.length
        assert episode.last_observation_for().shape == episode.last_raw_obs_for().shape == (3,)
        episode.user_data["ticks"].append(episode.last_info_for()["t"])

    def on_episode_end(self, *, worker, base_env, policies, episode, **kwargs):
        episode.custom_metrics["clock"] = sum(episode.user_data["ticks"])

    def on_train_result(self, trainer, result, **kwargs):
        result["seen"] = result["episode_len_mean"]


class OldOnTheNewBase(RLlibCallback):
    def on_episode_end(self, *, episode, **kwargs):
        episode.custom_metrics["clock"] = 45 + episode.length

    def on_train_result(self, *, algorithm, result, **kwargs):
        result["seen"] = result["custom_metrics"]["clock_mean"] - 45


def add_tick(info):
    info["episode"].user_data["sum"] += info["episode"].last_info_for("agent0")["t"]


DICTIONARY = {
    "on_episode_start": lambda info: info["episode"].user_data.update(sum=0),
    "on_episode_step": add_tick,
    "on_episode_end": lambda info: info["episode"].custom_metrics.update(
        clock=info["episode"].user_data["sum"]
    ),
    "on_train_result": lambda info: info["result"].update(seen=info["result"]["episode_len_mean"]),
}


@pytest.mark.parametrize("callbacks", [Current, Old, OldOnTheNewBase, DICTIONARY])
@pytest.mark.usefixtures("on_both_paths")
def test_each_generation_reports_custom_metrics_and_can_stop_training(bench, callbacks):
    # Batches of 46 steps cut episodes in two, which `user_data` must survive.
    sizes = {"train_batch_size": 46, "num_envs_per_worker": 2}
    training = {"stop": {"seen": 11, "custom_metrics/clock_mean": 55}}
    trainer = bench.trained(Corridor, iterations=2, callbacks=callbacks, training=training, **sizes)
    line = log_line(trainer.row, with_trial=False)
    assert all(f"clock_{name}: 55.0" in line for name in ("mean", "min", "max"))
    assert (trainer.row["seen"], trainer.is_finished) == (10, True)


def test_what_on_train_result_adds_is_reported(bench):
    def on_train_result(info):
        info["result"].update(phase=2, stage="hard", wins={"left": 0.5}, trial=7)
        info["result"]["info"]["gap"] = np.float32(1.5)

    row = bench.trained(Corridor, callbacks={"on_train_result": on_train_result}).row
    keys = ("phase", "stage", "wins/left", "info/gap", "trial")
    assert [row[key] for key in keys] == [2, "hard", 0.5, 1.5, 0]
    assert set(row["custom_metrics"]) == {*keys} - {"stage"}
    assert "phase: 2" in log_line(row, with_trial=False)


def test_a_callback_can_end_the_trial(bench):
    def on_train_result(info):
        info["result"]["done"] = info["result"]["training_iteration"] == 2

    trainer = bench.trained(Corridor, callbacks={"on_train_result": on_train_result})
    assert not trainer.is_finished
    trainer.iterate()
    assert trainer.is_finished


def test_unknown_hook_is_refused_and_a_lost_one_is_dropped(bench):
    with pytest.raises(UserError, match="Did you mean 'on_episode_end'"):
        bench.spec(Corridor, callbacks={"on_episode_ends": print})
    notices = bench.spec(Corridor, callbacks={"on_postprocess_traj": print}).plan.notices
    assert "Dropped the callback `on_postprocess_traj`: current RLlib never calls it." in notices


def test_custom_metric_cannot_pass_for_the_training_score(bench):
    callbacks = {
        "on_episode_end": lambda info: info["episode"].custom_metrics.update(true_episode_reward=1)
    }
    line = log_line(bench.trained(Corridor, callbacks=callbacks).row, with_trial=False)
    assert line.count("episode_reward_mean: ") == 1
    assert "custom[true_episode_reward_mean]: 1.0" in line


@pytest.mark.slow
def test_curriculum_through_the_old_trainer_reaches_remote_envs(bench):
    def on_train_result(info):
        result = info["result"]
        assert result["info"]["num_steps_sampled"] == sum(result["hist_stats"]["episode_lengths"])
        info["trainer"].workers.foreach_worker(
            lambda ev: ev.foreach_env(lambda env: env.config.update(bonus=100))
        )

    def on_episode_step(info):
        episode = info["episode"]
        assert episode.prev_action_for() in (0, 1)
        assert episode.last_pi_info_for()["action_logp"] < 0
        assert info["worker"].env.t == episode.length

    callbacks = {"on_train_result": on_train_result, "on_episode_step": on_episode_step}
    row = bench.trained(Corridor, iterations=2, num_workers=1, callbacks=callbacks).row
    assert row["episode_reward_min"] <= 10 < 1000 <= row["episode_reward_max"]


def test_policy_objects_are_gone_and_the_error_says_where_to_look(bench):
    with pytest.raises(UserError, match=r"Policy object.*docs/migration\.md"):
        bench.trained(
            Corridor, callbacks={"on_train_result": lambda info: info["trainer"].get_policy()}
        )
