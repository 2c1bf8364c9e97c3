"""Experiments in YAML and JSON, and the file that repeats a job."""

import json
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import jobs
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from ray import tune
from toy_encoders import Normed
from toy_envs import Corridor

from sagemaker_rl.cli import options
from sagemaker_rl.config import documents, experiment_file
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.context import Job
from sagemaker_rl.training import repeat_file
from sagemaker_rl.training.prepare.experiment_dict import make_plan

TRAINING = {
    "env": "CartPole-v1",
    "run": "PPO",
    "stop": {"timesteps_total": 10_000},
    "config": {"lr": 1e-4, "env_config": {"city": "Málaga", "country": "no"}},
}
PART = """\
# Mine, with a “quoted” word: “here”, // and slashes
env: CartPole-v1
run: PPO
stop:
  timesteps_total: 10_000
config:
  lr: 1e-4
  env_config: {city: Málaga, country: no}
"""
INDENTED = "".join(f"    {line}\n" for line in PART.splitlines())
FORMS = {
    "part": PART,
    "whole": f"training:\n{INDENTED}",
    "tuned example": f"---\ncartpole-ppo:\n{INDENTED}",
    "json": json.dumps({"training": TRAINING}, indent="\t", ensure_ascii=False),
}


@pytest.fixture(scope="module")
def plan_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "job.yaml"

    def plan_of(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return make_plan(experiment_file.read(path).experiment, {}, cpus=2)

    return plan_of


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "  \n\n"])
def test_any_form_however_it_was_saved_is_the_scripts_job(plan_of, form, encoding, newline):
    text = FORMS[form].replace("\n", newline)
    of_script = make_plan({"training": TRAINING}, {}, cpus=2)
    assert plan_of(text.encode(encoding)).with_sources() == of_script.with_sources()

    wrong = text.replace("lr", "lrr")
    line = wrong[: wrong.index("lrr")].count("\n") + 1
    with pytest.raises(UserError, match=rf"\(from job.yaml, line {line}\). Did you mean 'lr'"):
        plan_of(wrong.encode(encoding))


def test_a_tuned_example_keeps_its_old_keys_and_its_grid(plan_of):
    plan = plan_of(
        "pole:\n"
        "  env: {grid_search: [CartPole-v0, CartPole-v1]}\n"
        "  run: PPO\n"
        "  checkpoint_at_end: True\n"
        "  stop: {sampler_results/episode_reward_mean: 150}\n"
        "  config: {framework: tf, num_sgd_iter: 6, lr: .0003}\n"
        "launcher: {max_restarts: 0}\n"
    )
    assert plan.limits == {"episode_reward_mean": 150}
    assert (plan.option("num_epochs"), plan.option("lr")) == (6, 0.0003)
    assert plan.searched_paths == [("training", "config", "env")]
    assert plan.launcher.max_restarts == 0
    assert any("framework' (from job.yaml, line 6)" in notice for notice in plan.notices)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: a\nrun: PPO\nenv: b", "sets 'env' twice, at line 1 and line 3"),
        ('{"env": "a",\n"env": "b"}', "sets 'env' twice, at line 1 and line 2"),
        ("env: a\nconfig:\n\tlr: 1", "line 3, column 1: YAML takes no tabs"),
        ("env: a\nrun: “PPO”", "typographic quotes .* at line 2"),
        ("env: a\n\n// note", "comment at line 3"),
        ("env: a\nnum_workers: 2", "line 2.* belongs at 'rl.training.config.num_workers'"),
        ("env: a\nstop:\ntimesteps_total: 9", "line 3.* belongs at 'rl.training.stop.timesteps"),
        ("env: a\nconfig:\n  gamma: 2", r"line 3\) must be a number from 0 to 1"),
        ("env: a\nlauncher:\n  fastt: true", "line 3.* Did you mean 'fast'"),
        ("a: {env: x}\nb: {env: y}", r"2 experiments \(a, b\)"),
        ("rl.training.run: PPO", "line 1.* is a hyperparameter"),
        ("env: a\nhyperparameters: {lr: 1}", "line 2.* are for a `script`"),
        ("script: a.py\nenv: a", "line 2.* cannot stand beside `script`"),
        ("env: a\nchannels: data", "line 2.* must be a mapping"),
        ("format_version: 2\nenv: a", "newer format"),
        ("env: a\nconfig:\n  env_config: {token: <hidden>}", "could not save .*token.*line 3"),
        ("", "is empty"),
    ],
)
def test_a_mistake_names_its_line(plan_of, text, message):
    with pytest.raises(UserError, match=message):
        plan_of(text)


@given(st.text("{}[]:,-&*!'\" \nab1", max_size=30) | st.sampled_from(["training: 1", "1: 2"]))
def test_any_text_gives_a_plan_or_a_clear_error(plan_of, text):
    with pytest.raises(UserError):
        plan_of(text)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=6,
)


@given(VALUES | st.sampled_from(["1e-4", "no", "010", "1_0", "null", "a, // b", "x:\xa0y"]))
def test_what_we_write_is_what_we_read(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "written.yaml"
    path.write_text(documents.as_yaml({"value": value}))
    assert repr(documents.read_file(path)) == repr({"value": value})


@pytest.fixture
def repeat(tmp_path, monkeypatch):
    """Writes the file of a job, and returns its path."""
    monkeypatch.setattr(sys, "argv", ["train.py"])

    def repeat(training, hyperparameters=None, script=None, is_custom=False):
        job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)})
        job = replace(job, hyperparameters=hyperparameters or {}, caller_dir=tmp_path)
        job.output_data_dir.mkdir(parents=True, exist_ok=True)
        plan = make_plan({"training": training}, job.hyperparameters, cpus=2)
        algorithm_spec = SimpleNamespace(creator=SimpleNamespace(custom=is_custom))
        specs = [SimpleNamespace(plan=plan, algorithm_spec=algorithm_spec)]
        repeat_file.write(job, plan, specs, script)
        return job.output_data_dir / "experiment.yaml"

    return repeat


@pytest.mark.parametrize(
    ("training", "hyperparameters"),
    [
        (TRAINING, {"rl.training.config.num_sgd_iter": "3", "rl.launcher.max_restarts": 0}),
        (TRAINING, {"rl.training.stop.timesteps_total": None, "rl.training.run": "A3C"}),
        ({"env": "CartPole-v1", "config": {"vf_clip_param": float("inf")}}, {}),
        ({}, {"rl.launcher.preset": "dqn-cartpole", "rl.training.config.model": None}),
        ({}, {"rl.launcher.preset": "ppo-atari"}),
        (
            TRAINING
            | {
                "checkpoint_score_attr": "min-episode_len_mean",
                "config": {
                    "lr": tune.loguniform(1e-5, 1e-3),
                    "num_epochs": tune.randint(1, 9),
                    "gamma": tune.grid_search([0.9, 0.99]),
                    "env_wrappers": [{"TimeLimit": {"max_episode_steps": 9}}],
                },
            },
            {},
        ),
    ],
)
def test_the_file_of_a_stock_job_needs_no_script(repeat, training, hyperparameters):
    file = experiment_file.read(repeat(training, hyperparameters, jobs.SCRIPTS / "train_toy.py"))
    assert (file.script, file.source_dir) == (None, None)
    expected = make_plan({"training": training}, hyperparameters, cpus=2).flat_json()
    expected.pop("rl.launcher.preset", None)
    assert make_plan(file.experiment, {}, cpus=2).flat_json() == expected


def test_classes_go_by_name_and_paths_stay_right(repeat, tmp_path):
    (tmp_path / "earlier").mkdir()
    config = {"model": {"encoder": Normed}}
    path = repeat({"env": Corridor, "restore": "earlier", "config": config}, is_custom=True)
    file = experiment_file.read(path)
    assert file.experiment["training"] == {
        "restore": str(tmp_path / "earlier"),
        "config": {"env": "toy_envs:Corridor", "model_config": {"encoder": "toy_encoders:Normed"}},
    }
    assert file.source_dir.is_dir()


@pytest.mark.parametrize(
    "config",
    [
        {"env": lambda config: Corridor(config)},
        {"env_config": {"api_key": "very-secret-key"}},
        {"env_config": {"command": ["--password", "very-secret-key"]}},
        {"lr": tune.choice([0.1, 0.2])},
    ],
)
def test_what_cannot_be_saved_is_refused_and_never_guessed(repeat, config):
    path = repeat({"run": "PPO", "config": {"env": "CartPole-v1", **config}})
    assert "very-secret-key" not in path.read_text()
    with pytest.raises(UserError, match=rf"could not save .*{next(iter(config))}.*line \d"):
        experiment_file.read(path)


def test_a_job_that_needs_its_script_names_it_and_tells_when_it_has_changed(
    repeat, tmp_path, capsys
):
    script = shutil.copy(jobs.SCRIPTS / "train_toy.py", tmp_path / "train.py")
    (tmp_path / "input/data").mkdir(parents=True)
    (tmp_path / "input/data/logs").symlink_to(jobs.FIXTURES)
    hyperparameters = {"rl.training.config.lr": 0.5, "size": 3}
    path = repeat(TRAINING, hyperparameters, script, is_custom=True)
    assert options.read_job(path, None, None, ["size=4"]) == (
        script,
        hyperparameters | {"size": 4},
        {"logs": jobs.FIXTURES},
    )
    assert not capsys.readouterr().err
    script.write_text("")
    options.read_job(path, None, None, None)
    assert "train.py has changed since" in capsys.readouterr().err


def test_a_users_file_of_that_name_stays(repeat, tmp_path):
    path = repeat(TRAINING)
    path.write_text("mine")
    repeat(TRAINING)
    assert path.read_text() == "mine"
    assert experiment_file.read(path.with_name("training-experiment.yaml")).experiment


def test_the_stored_file_and_the_example_open(plan_of):
    stored = plan_of((jobs.FIXTURES / "experiment_format_1.yaml").read_bytes())
    assert (stored.option("gamma"), stored.limits) == (0.9, {"training_iteration": 1})
    assert plan_of((jobs.ROOT / "examples/cartpole.yaml").read_bytes()).option("lr") == 0.0003


@pytest.mark.slow
def test_a_file_trains_with_code_beside_it_and_its_repeat_gives_the_same_model(tmp_path):
    code = shutil.copytree(jobs.SCRIPTS, tmp_path / "code")
    config = jobs.TINY_PPO | {"seed": 3, "model": {"encoder": "toy_encoders:Normed"}}
    training = {"env": "toy_envs:Corridor", "run": "PPO", "config": config | {"num_workers": 1}}
    (code / "job.yml").write_text(yaml.safe_dump({"corridor": training}))
    settings = {"training.stop.training_iteration": 2}
    first = jobs.train(tmp_path / "first", code / "job.yml", settings=settings).finish()
    assert jobs.evaluate(first.model, "--script", code / "job.yml")["episodes"] == 2

    (code / "job.yml").write_text("run: PPO\nenv: toy_envs:Coridor\n")
    refusal = jobs.cli("check", code / "job.yml").stderr
    assert "Did you mean 'Corridor'? (at job.yml, line 2)" in refusal
    repeat = first.folder / "output/data/experiment.yaml"
    second = jobs.train(tmp_path / "second", repeat).finish()
    assert second.column("policy_loss") == first.column("policy_loss")
    assert second.params["training"] == first.params["training"]
