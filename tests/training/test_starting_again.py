"""A job started again, with changes or after damage, loses nothing and describes its model by what
trained it.
"""

import json
import shutil

import gymnasium
import jobs
import numpy as np
import pytest
import torch
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from starts import Output, contents
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.job.context import CHECK_VARIABLE, FolderInUse, Job
from sagemaker_rl.report.run_folder import RunFolder
from sagemaker_rl.training.checkpoints.store import REPLAY_BUFFER, read_checkpoint

pytestmark = pytest.mark.slow

EACH_ITERATION = {"checkpoint_freq": 1}
STATE = "learner_group/learner/state.pkl"


class Hallway(Corridor):
    pass


class Dial(Corridor):
    def __init__(self, config):
        super().__init__(config)
        self.action_space = gymnasium.spaces.Box(
            -config["reach"], config["reach"], (1,), np.float32
        )

    def step(self, action):
        return super().step(float(action[0]))


@pytest.fixture
def output(shared_ray, tmp_path):
    return Output(tmp_path / "ml")


def as_the_first_release_wrote_them(output):
    for file in output.checkpoints.rglob("checkpoint.json"):
        record = json.loads(file.read_text())
        del record["description"], record["identity"]
        record["settings"] = {
            key: value for key, value in record["settings"].items() if key.startswith("rl.")
        }
        stored = read_checkpoint(jobs.FIXTURES / "format_1/model/checkpoint").record.network
        record["network"] = {
            key: value for key, value in record["network"].items() if key in stored
        }
        file.write_text(json.dumps(record))
    shutil.rmtree(output.model)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_finished_job_is_published_again_as_it_was_and_refuses_other_settings(output, is_old):
    settings = {"lr": 0.01, "env_config": {"bonus": 3}, "horizon": 8}
    output.start(Corridor, 1, **settings)
    manifest = output.manifest
    config = output.params["training"]["config"]
    graph = output.graph
    if is_old:
        as_the_first_release_wrote_them(output)
    for change, message in (
        ({"lr": 0.5}, r"has finished.*lr was 0\.01 and is now 0\.5.*Raise the stop rule"),
        ({"env_config": {"pay": 2}}, "bonus was 3 and is now not set"),
    ):
        with pytest.raises(UserError, match=message):
            output.start(Corridor, 1, **settings | change)
    output.start(Corridor, 1, **settings)
    assert (output.trained, output.graph) == ([], graph)
    assert {**output.manifest, "files": None} == {**manifest, "files": None}
    assert output.params["training"]["config"] == config


def test_a_setting_that_is_part_of_the_graph_is_the_checkpoints_too(output):
    first = output.start(
        Dial, 1, env_config={"reach": 2}, model={"fcnet_hiddens": [4], "log_std_clip_param": 0.001}
    )
    graph = first.graph
    shutil.rmtree(output.model)
    output.is_interrupted_at_once = True
    assert output.start(Dial, 2, env_config={"reach": 2}).graph == graph


def test_training_on_with_other_settings_records_the_earlier_ones(output):
    output.start(Corridor, 1, lr=0.01).start(Corridor, 2, lr=0.02).start(Corridor, 3, lr=0.02)
    assert output.params["lr"] == 0.02
    earlier = {"until_timesteps_total": 40, "settings": {"rl.training.config.lr": 0.01}}
    assert output.params["earlier_settings"] == [earlier]


def test_scores_of_an_earlier_env_neither_win_nor_stop_training_nor_enter_the_mean(output):
    best = {"checkpoint_score_attr": "episode_reward_mean"}
    stop = {"episode_reward_mean": 900, "training_iteration": 3}
    output.start(Corridor, stop, training=best, env_config={"pay": 0, "bonus": 100})
    assert output.manifest["training_iteration"] == 1
    assert output.manifest["episode_reward_mean"] == 1000
    output.start(Corridor, stop, training=best, env_config={"pay": 0, "bonus": 1})
    assert output.column("episode_reward_mean") == [1000, 10, 10]
    assert output.manifest["episode_reward_mean"] == 10
    assert output.manifest["env_setup"]["config"]["bonus"] == 1


def test_steps_of_an_earlier_env_are_not_replayed(output):
    assert output.start(Corridor, 1, "DQN").start(Corridor, 2, "DQN", lr=0.1).buffer_at_start == 40
    assert output.start(Corridor, 3, "DQN", env_config={"pay": -1}).buffer_at_start == 0


@pytest.mark.parametrize(
    ("env", "run", "first", "second", "message"),
    [
        (
            Dial,
            "PPO",
            {"env_config": {"reach": 2}},
            {"env_config": {"reach": 200}},
            r"bounds was \[\[-2, 2\]\]",
        ),
        (
            Corridor,
            "DQN",
            {"num_atoms": 5},
            {"num_atoms": 5, "v_min": -1},
            "v_min was -10.0 and is now -1.0",
        ),
        (
            *(Dial, "SAC", {"env_config": {"reach": 2}}),
            {
                "env_config": {"reach": 2},
                "model": {"fcnet_hiddens": [4], "critic_activation": "elu"},
            },
            "critic_activation was null",
        ),
    ],
)
def test_a_change_in_what_the_weights_mean_is_refused_and_touches_nothing(
    output, env, run, first, second, message
):
    before = contents(output.start(env, 1, run, **first).model), contents(output.checkpoints)
    with pytest.raises(UserError, match=message):
        output.start(env, 2, run, **second)
    assert (contents(output.model), contents(output.checkpoints)) == before


def test_the_range_of_the_atoms_binds_a_checkpoint_of_the_first_release(output):
    as_the_first_release_wrote_them(output.start(Corridor, 1, "DQN", num_atoms=5))
    with pytest.raises(UserError, match=r"v_max was 10\.0 and is now 50\.0"):
        output.start(Corridor, 2, "DQN", num_atoms=5, v_max=50)
    assert output.start(Corridor, 2, "DQN", num_atoms=5).column("training_iteration") == [1, 2]


class Plain(TorchRLModule, ValueFunctionAPI):
    bend = torch.tanh

    def setup(self):
        self.layer = torch.nn.Linear(3, 3)

    def _forward(self, batch, **_):
        return {Columns.ACTION_DIST_INPUTS: Plain.bend(self.layer(batch[Columns.OBS])[:, :2])}

    def compute_values(self, batch, embeddings=None):
        return self.layer(batch[Columns.OBS])[:, 2]


def test_a_change_in_the_networks_code_is_refused(output, monkeypatch):
    output.start(Corridor, 1, rl_module_spec=RLModuleSpec(Plain))
    monkeypatch.setattr(Plain, "bend", torch.exp)
    with pytest.raises(UserError, match="no longer act as they did"):
        output.start(Corridor, 1, rl_module_spec=RLModuleSpec(Plain))


def bonuses(*values):
    return {"env_config": {"pay": 0, "bonus": tune.grid_search(list(values))}}


@pytest.mark.parametrize("is_old", [False, True])
def test_trials_are_matched_by_their_settings(output, is_old):
    winner = output.start(Corridor, 1, **bonuses(1, 5)).graph
    if is_old:
        as_the_first_release_wrote_them(output)

    output.start(Corridor, 1, **bonuses(2, 1, 5))
    assert [(spec.index, spec.plan.config["env_config"]["bonus"]) for spec in output.trained] == [
        (2, 2)
    ]
    assert output.graph == winner
    assert output.manifest["trial"] == 1
    assert output.params["env_config"]["bonus"] == 5

    output.start(Corridor, 1, env_config={"pay": 0, "bonus": 5})
    assert (output.trained, output.graph, output.column("trial")) == ([], winner, [1])

    output.start(Corridor, 1, env_config={"pay": 0, "bonus": 7})
    assert (output.manifest["trial"], output.manifest["episode_reward_mean"]) == (3, 70)


def test_a_sweep_goes_on_with_its_own_draws_when_another_setting_changes_and_even_from_its_model(
    output,
):
    sweep = {"training": {"num_samples": 2}, "lr": tune.uniform(0, 0.01)}
    drawn = [spec.plan.option("lr") for spec in output.start(Corridor, 1, **sweep).trained]
    output.start(Corridor, 2, gamma=0.5, **sweep)
    assert [(spec.index, spec.plan.option("lr")) for spec in output.trained] == list(
        enumerate(drawn)
    )
    winner = output.manifest["trial"]
    shutil.rmtree(output.checkpoints)
    output.start(Corridor, 2, gamma=0.5, **sweep)
    assert [(spec.index, spec.plan.option("lr")) for spec in output.trained] == [
        (1 - winner, drawn[1 - winner])
    ]


def test_a_new_trial_that_is_broken_off_at_once_does_not_replace_the_model(output):
    before = contents(output.start(Corridor, 1, **bonuses(1)).model)
    output.is_interrupted_at_once = True
    assert len(output.start(Corridor, 1, **bonuses(2)).trained) == 1
    assert contents(output.model) == before


def test_restored_weights_keep_their_description_until_they_are_trained_on(output, tmp_path):
    other = Output(tmp_path / "other").start(Corridor, 1, lr=0.01)
    output.is_interrupted_at_once = True
    output.start(Hallway, 2, training={"restore": str(other.model)}, lr=0.5)
    assert output.graph == other.graph
    assert output.manifest["env"] == "Corridor"
    assert output.params["lr"] == 0.01


def test_repeats_get_seeds_of_their_own(output):
    output.start(Corridor, 1, training={"num_samples": 2}, seed=tune.grid_search([5, 6]))
    assert [spec.plan.option("seed") for spec in output.trained] == [5, 6, 7, 8]
    assert (
        output.start(
            Corridor, 1, training={"num_samples": 2}, seed=tune.grid_search([5, 6])
        ).trained
        == []
    )


def test_two_jobs_cannot_share_a_checkpoint_folder_but_one_job_may_move(output, tmp_path):
    output.start(Corridor, 1, lr=0.01)
    other = Output(tmp_path / "other")
    other.folder.mkdir()
    other.checkpoints.symlink_to(output.checkpoints)
    with (
        Job.from_variables({"SAGEMAKER_BASE_DIR": str(output.folder)}).claimed(),
        pytest.raises(FolderInUse),
    ):
        other.start(Corridor, 1, lr=0.01)
    with pytest.raises(UserError, match=r"checkpoints of another job.*lr is 0\.01 and not 0\.5"):
        other.start(Corridor, 1, lr=0.5)
    assert other.start(Corridor, 1, lr=0.01).graph == output.graph
    copy = Output(shutil.copytree(output.folder, tmp_path / "copy"))
    assert copy.start(Corridor, 2, lr=0.5).column("training_iteration") == [1, 2]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / STATE).write_bytes(b"damaged"),
        lambda folder: (folder / "checkpoint.json").write_text("{"),
        lambda folder: (folder / "checkpoint.json").unlink(),
    ],
    ids=["state", "torn record", "no record"],
)
def test_the_published_model_takes_the_place_of_a_damaged_checkpoint_which_is_kept(output, damage):
    graph = output.start(Corridor, 2).graph
    damage(folder := output.checkpoints / "trial_000/checkpoint_000002")
    damaged = contents(folder)
    assert (output.start(Corridor, 2).trained, output.graph) == ([], graph)
    assert contents(output.checkpoints / "unreadable/trial_000/checkpoint_000002-1") == damaged


def test_training_goes_on_from_the_published_model_when_the_checkpoints_are_gone(output):
    timestamps = output.start(Corridor, 2).column("timestamp")
    shutil.rmtree(output.checkpoints)
    before = contents(output.model)
    output.start(Corridor, 3, variables={CHECK_VARIABLE: "1"})
    assert (contents(output.model), contents(output.checkpoints)) == (before, {})
    output.start(Corridor, 3)
    assert output.column("training_iteration") == [1, 2, 3]
    assert output.column("timestamp")[:2] == timestamps


def test_a_model_of_the_first_release_is_resumed_from(output):
    shutil.copytree(jobs.FIXTURES / "format_1/model", output.model)
    config = {"model": {"fcnet_hiddens": [16]}, "observation_filter": "MeanStdFilter"}
    with pytest.raises(UserError, match="has finished"):
        output.start("CartPole-v1", {"timesteps_total": 100}, **config)
    output.is_interrupted_at_once = True
    output.start("CartPole-v1", {"timesteps_total": 30_000}, **config)
    assert output.manifest["timesteps_total"] == 28707
    assert output.params["lr"] == 0.01
    assert load_policy(output.model).act([0, 0, 0.1, 1]) == 1


def test_a_model_that_cannot_be_resumed_from_is_not_replaced(output):
    output.start(Corridor, 1)
    shutil.rmtree(output.checkpoints)
    (output.model / "checkpoint" / STATE).unlink()
    with pytest.raises(UserError, match="Training from nothing would replace that model"):
        output.start(Corridor, 1)


def test_a_lost_replay_file_costs_only_its_steps(output):
    output.start(Corridor, 2, "DQN", EACH_ITERATION)
    (output.checkpoints / "trial_000/checkpoint_000002" / REPLAY_BUFFER).unlink()
    shutil.rmtree(output.model)
    assert output.start(Corridor, 3, "DQN", EACH_ITERATION).buffer_at_start == 40
    for file in output.checkpoints.rglob(REPLAY_BUFFER):
        file.write_bytes(b"damaged")
    assert output.start(Corridor, 4, "DQN", EACH_ITERATION).buffer_at_start == 0
    assert output.column("timesteps_total") == [40, 80, 120, 160]


def test_the_users_files_stay_and_are_no_part_of_the_model(output):
    names = (
        "model/README.md",
        "model/1/notes.txt",
        "model/checkpoint/notes.txt",
        "model/policies/rule.py",
    )
    names += ("checkpoints/sweep.json", "checkpoints/trial_000/checkpoint_000009/weights.pt")
    mine = dict.fromkeys(names, b"mine")
    for name in mine:
        (output.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (output.folder / name).write_bytes(b"mine")
    options = {"training": {"keep_checkpoints_num": 1}, "lr": tune.uniform(0, 0.01)}
    output.start(Corridor, 1, **options)
    (output.checkpoints / "trial_000/checkpoint_000001/notes.txt").write_bytes(b"mine")
    output.start(Corridor, 2, **options)
    assert mine.items() <= contents(output.folder).items()
    assert contents(output.checkpoints / "trial_000/checkpoint_000001") == {"notes.txt": b"mine"}
    (output.model / "README.md").write_text("edited")
    assert load_policy(output.model).act([0, 0, 0]) in (0, 1)


@pytest.mark.parametrize(
    "name",
    [
        "model/params.json",
        "model/manifest.json",
        "model/policy.onnx",
        "model/checkpoint",
        "output/intermediate/metrics.jsonl",
    ],
)
def test_a_file_of_the_users_in_our_place_is_refused_before_training(output, name):
    (output.folder / name).parent.mkdir(parents=True)
    (output.folder / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=f"{name} .*Move it away"):
        output.start(Corridor, 1)
    assert (output.trained, (output.folder / name).read_text()) == ([], '{"mine": 1}')


def scoring(*scores):
    class Scores(RLlibCallback):
        def on_train_result(self, *, result, **_):
            if (score := scores[result["training_iteration"] - 1]) is not None:
                result["custom_metrics"] = {"profit": score}

    return Scores


def test_the_best_iteration_is_saved_and_published_whatever_the_checkpoint_interval(output):
    ranked = {"checkpoint_score_attr": "profit", "checkpoint_freq": 4, "keep_checkpoints_num": None}
    output.start(Corridor, 5, "DQN", ranked, callbacks=scoring(1, 0, 7, None, 3))
    saved = {
        int(file.parent.name[-1]): file.parent
        for file in output.checkpoints.rglob("checkpoint.json")
    }
    assert (output.manifest["training_iteration"], sorted(saved)) == (3, [1, 3, 4, 5])
    assert sorted(
        number for number, folder in saved.items() if (folder / REPLAY_BUFFER).exists()
    ) == [4, 5]


def test_a_stop_right_after_a_best_score_still_saves_the_replay_buffer(bench):
    trainer = bench.trained(
        Corridor, "DQN", training={"checkpoint_score_attr": "episode_reward_mean"}
    )
    trainer.save_if_due()
    assert not trainer.saved.has_replay_buffer
    assert (
        trainer.save()
        == trainer.spec.store.latest()
        == trainer.spec.store.with_replay_buffer(print)
    )


def test_an_untrained_model_fails_its_job_and_says_so_in_the_manifest_and_the_report(output):
    with pytest.raises(SageMakerRLError, match="untrained: no update was made in its 40 steps"):
        output.start(Corridor, 1, "DQN", learning_starts=1000)
    (warning,) = output.manifest["warnings"]
    assert warning.startswith("The model is untrained")
    assert output.manifest["num_steps_trained"] == 0
    assert warning in RunFolder.at(output.folder).read()["warnings"]
    assert output.start(Corridor, 2, "DQN").manifest["warnings"] == []


def test_a_budget_that_ends_before_learning_starts_is_refused(output):
    with pytest.raises(UserError, match=r"leaves 500 steps.*after 1,000"):
        output.start(Corridor, {"timesteps_total": 500}, "DQN", learning_starts=1000)
    assert output.trained == []


def test_a_model_is_untrained_only_if_its_learning_rate_was_always_0(output):
    with pytest.raises(SageMakerRLError, match="its learning rate was 0"):
        output.start(Corridor, 1, lr=0)
    assert output.start(Corridor, 2, lr=0.1).start(Corridor, 3, lr=0).manifest["warnings"] == []


def test_a_checkpoint_holds_neither_the_config_nor_a_class_of_ours(output):
    output.start(
        Corridor,
        1,
        "DQN",
        observation_filter="MeanStdFilter",
        env_config={"password": "made-up-1234"},
    )
    for name, content in (contents(output.checkpoints) | contents(output.model)).items():
        assert b"made-up-1234" not in content, name
        assert not name.endswith(".pkl") or b"sagemaker_rl." not in content, name
