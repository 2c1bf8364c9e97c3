"""Secrets in jobs, and references to environment variables. All secrets here are made up."""

import contextlib
import importlib
import json
import os
import shutil
import types
from collections import namedtuple
from pathlib import Path

import jobs
import psutil
import pytest
import ray
from leaky_env import config_for
from redis_server import PASSWORD

from sagemaker_rl.cli.kubernetes import Deployment
from sagemaker_rl.cluster import shipping
from sagemaker_rl.config import plan_secrets
from sagemaker_rl.envs.creators import EnvConfig, find_creator
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.evaluation.env_choice import EnvChoice, choose_env
from sagemaker_rl.experience.rollout.stream import Server, Stream
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.manifest import EnvSetup
from sagemaker_rl.training.prepare.experiment_dict import make_plan

LOGIN = "Zq7-by/name"
SCRIPT = """
import argparse
from train_toy import Launcher as Toy, register_env
from leaky_env import Leaky

parser = argparse.ArgumentParser()
parser.add_argument("--api_key")
KEY = parser.parse_known_args()[0].api_key
print("The key", KEY, "has", len(KEY), "letters.")

class Launcher(Toy):
    def register_env_creator(self):
        register_env("corridor", lambda config: Leaky(config))

    def get_experiment_config(self):
        experiment = super().get_experiment_config()
        experiment["training"]["config"]["env_config"] = {"ssh_key": "Zq7-in-script"}
        return experiment

Launcher.train_main()
"""


def files_with(folder, text):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return [file for file in files if text.encode() in file.read_bytes()]


def test_the_env_gets_the_values_and_the_config_keeps_the_references(monkeypatch):
    monkeypatch.setenv("SIM_LOGIN", LOGIN)
    pair = namedtuple("Pair", "name value")
    shared = [1]
    config = EnvConfig(
        a=[{"b": pair("x", "<${env:SIM_LOGIN}>")}], text="$${env:NOT_SET} ${HOME}", shared=shared
    )
    config.worker_index = 3
    got = find_creator(lambda config: config).make(config)
    assert got["a"][0]["b"].value == f"<{LOGIN}>"
    assert got["text"] == "${env:NOT_SET} ${HOME}"
    assert got.worker_index == 3
    assert got["shared"] is shared
    assert LOGIN not in repr(config)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (
            "training.config.env_config.db.pwd",
            "`rl.training.config.env_config.db.pwd` names .* NOT_SET, which is not",
        ),
        (
            "training.config.evaluation_config.env_config.pwd",
            "evaluation_config.env_config.pwd` names .* NOT_SET",
        ),
        ("launcher.redis_url", "redis_url` names .* NOT_SET"),
        ("launcher.policy_store", "only `env_config` and `rl.launcher.redis_url` can"),
    ],
)
def test_a_reference_that_cannot_be_read_is_refused_in_the_plan(key, message):
    plan = make_plan(
        {"training": {"run": "PPO", "env": "CartPole-v1"}}, {f"rl.{key}": "${env:NOT_SET}"}, cpus=1
    )
    with pytest.raises(UserError, match=message):
        plan_secrets.check(plan)


def test_a_model_stores_only_the_reference_and_evaluates_from_its_manifest(
    bench, monkeypatch, capsys
):
    monkeypatch.setenv("SIM_LOGIN", LOGIN)
    config = config_for(LOGIN, pay=0, bonus=2, max_token=5, has_key=True)
    model = bench.publish(bench.trained("leaky_env:Leaky", env_config=config))
    assert not files_with(model.parent, LOGIN)
    assert json.loads((model / "manifest.json").read_text())["env_setup"]["config"] == config
    assert json.loads((model / "params.json").read_text())["env_config"] == config
    assert evaluate(model, episodes=1, env="leaky_env:Leaky").rewards == [20]
    assert "reads these environment variables: SIM_LOGIN." in capsys.readouterr().err
    monkeypatch.delenv("SIM_LOGIN")
    with pytest.raises(UserError, match="SIM_LOGIN, which is not set"):
        evaluate(model, env="leaky_env:Leaky")


@pytest.mark.slow
def test_a_ray_worker_hides_a_value_that_only_its_host_has(shared_ray):
    @ray.remote(runtime_env={"env_vars": {"SIM_LOGIN": LOGIN}})
    def own_log():
        importlib.import_module("sagemaker_rl.cluster.quiet")
        find_creator(lambda config: os.write(1, f"Got {config['a']}\n".encode())).make(
            {"a": "${env:SIM_LOGIN}"}
        )
        return ray._private.worker.global_worker.get_out_file_path()

    log = Path(ray.get(own_log.remote()))
    jobs.wait_until(lambda: "Got" in log.read_text())
    assert "Got <hidden>" in log.read_text()


def test_a_models_hyperparameter_cannot_name_the_users_credentials_by_way_of_the_script():
    stored = {"note": "${env:AWS_SECRET_ACCESS_KEY}"}
    choice = EnvChoice(script="train.py", hyperparameters=stored)
    vars(choice)["loaded_script"] = types.SimpleNamespace(
        creator_of=lambda _: find_creator("toy_envs:Corridor"), env_config=stored
    )
    with pytest.raises(UserError, match="which holds credentials of your own"):
        choose_env("corridor", EnvSetup(custom=True), choice)


def test_only_the_user_can_give_an_env_their_cloud_credentials():
    config = {"note": "${env:AWS_SECRET_ACCESS_KEY}"}
    setup = EnvSetup(custom=True, config=config)
    env = "toy_envs:Corridor"
    with pytest.raises(
        UserError, match="AWS_SECRET_ACCESS_KEY, which holds credentials of your own"
    ):
        choose_env("corridor", setup, EnvChoice(env)).make()
    assert choose_env("corridor", setup, EnvChoice(env, config)).make().env.config == {
        "note": "test"
    }


def test_evaluate_hides_what_the_env_prints_and_raises():
    config = json.dumps(config_for(LOGIN, cookie="Zq7-literal"))
    arguments = (
        "evaluate",
        jobs.FIXTURES / "format_1/model",
        "--env=leaky_env:Leaky",
        f"--env-config={config}",
    )
    result = jobs.cli(*arguments, cwd=jobs.SCRIPTS, env=jobs.user_environment(SIM_LOGIN=LOGIN))
    assert "Connecting with" in result.stderr
    assert "The native library got <hidden>" in result.stderr
    assert "Zq7" not in result.stdout + result.stderr


def test_a_redis_url_takes_its_password_from_a_variable(redis, monkeypatch):
    monkeypatch.setenv("SIM_LOGIN", PASSWORD)
    server = Server(redis.url.replace("://", "://:${env:SIM_LOGIN}@"))
    assert server.name == Server(redis.url).name
    with contextlib.closing(Stream(server, "0")) as stream:
        stream.report_failure(f"refused {PASSWORD}")
        assert stream.latest_failure() == "refused <hidden>"


def test_no_secret_is_sent_in_a_clusters_runtime_env(monkeypatch):
    variables = {"SM_HPS": '{"pwd": "Zq7-hp", "size": 3}', "SM_HP_PWD": "Zq7-hp", "SM_HP_SIZE": "3"}
    for name, value in (variables | {"SM_USER_ARGS": '["--pwd", "Zq7-hp"]'}).items():
        monkeypatch.setenv(name, value)
    sent = shipping._job_variables(Job.from_variables(variables))
    assert "Zq7" not in json.dumps(sent)
    assert (json.loads(sent["SM_HPS"])["size"], sent["SM_HP_SIZE"]) == (3, "3")


def test_kubernetes_keeps_a_script_with_a_secret_in_a_secret_and_wants_named_variables(tmp_path):
    def manifests(hyperparameters):
        script = tmp_path / "train.py"
        script.write_text(SCRIPT)
        return Deployment(
            "a", script, [], hyperparameters, "s3://bucket/a", "i", None, "r", 1, None, []
        ).manifests()

    assert "onfigMap" not in manifests({})
    assert manifests({}).count("secretName: a-code") == 2
    with pytest.raises(UserError, match="Add --secret SIM_LOGIN"):
        manifests({"rl.training.config.env_config": config_for(LOGIN)})


def test_the_report_of_an_older_run_hides_what_its_files_hold(tmp_path):
    run = shutil.copytree(jobs.FIXTURES / "format_1/intermediate", tmp_path / "run")
    plan = {
        "event": "plan",
        "trial": 0,
        "settings": {"rl.training.config.env_config.pwd": ["Zq7-old", "script"]},
    }
    with (run / "events.jsonl").open("a") as events:
        print(
            json.dumps(plan),
            json.dumps({"event": "end", "reason": "refused Zq7-old"}),
            sep="\n",
            file=events,
        )
    assert jobs.cli("report", run, cwd=tmp_path).returncode == 0
    assert "refused \\u003chidden>" in (page := (tmp_path / "report.html").read_text())
    assert "Zq7" not in page


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampling", ["rl.training.config.num_workers=1", "rl.launcher.rollout_workers=1"]
)
def test_a_job_whose_env_quotes_its_config_writes_no_secret(tmp_path, sampling):
    (tmp_path / "train.py").write_text(SCRIPT)
    config = config_for(
        "Zq7-by/name",
        url="https://bucket.test/map?X-Amz-Date=1&X-Amz-Signature=Zq7-signed",
        dsn="Server=x;Pwd=Zq7-dsn",
        headers=[["Authorization", "Bearer Zq7-header"]],
        cookie="Zq7-'cookie\"é",
        breaks_with=str(tmp_path / "broken"),
    )
    settings = {
        "training.config.env_config": config,
        "training.checkpoint_freq": 1,
        "launcher.max_restarts": 0,
    }
    arguments = ("--set", sampling, "--set", "api_key=Zq7-argument")
    variables = {"PYTHONPATH": str(jobs.SCRIPTS), "SIM_LOGIN": LOGIN}
    job = jobs.train(
        tmp_path / "ml", tmp_path / "train.py", *arguments, settings=settings, env=variables
    )
    job.wait_for("training_iteration: 2,", timeout_s=300)
    head = psutil.Process(job.process.pid)
    commands = []
    for process in (head, *head.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            commands.append(" ".join(process.cmdline()))
    (tmp_path / "broken").touch()
    job.finish(code=1)

    assert any("Runner" in command or "sagemaker_rl worker" in command for command in commands)
    assert "Zq7" not in "\n".join(commands)
    assert "The key <hidden> has 12 letters." in job.log
    assert "Connecting with" in job.log
    assert "The native library got <hidden>" in job.log
    assert "ConnectionError: Refused <hidden> of {" in job.failure
    assert "Zq7" not in job.log
    assert job.manifest["env_setup"]["config"]["db"] == {"password": "${env:SIM_LOGIN}"}
    assert (job.folder / "output/data/report.html").exists()
    assert not files_with(job.folder, LOGIN)
    assert not files_with(job.folder, "Zq7-")
