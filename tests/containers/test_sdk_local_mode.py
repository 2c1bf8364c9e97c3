"""The real SDK's local mode against the images.

Its jobs share one network name, so these run one after another.
"""

import json
import re
import shutil
import tarfile
from pathlib import Path

import jobs
import pytest
from engine import CARTPOLE_OBSERVATIONS, docker

import sagemaker_rl
from sagemaker_rl import sdk

OBSERVATION = [0.1, -0.5, 0.9]
ONE_ITERATION = {"rl.training.stop.training_iteration": 1, "rl.launcher.saved_model": False}


@pytest.fixture
def call(with_sdk, tmp_path):
    shutil.copytree(jobs.SCRIPTS, tmp_path / "code")
    shutil.copy(jobs.ROOT / "examples/evaluate.py", tmp_path / "code")

    def call(version, function, **arguments):
        program = Path(__file__).with_name(f"with_sdk_{version}.py")
        return with_sdk(version, program, function, json.dumps(arguments), jobs.free_port())

    yield call
    for container in containers_in(tmp_path, "--all"):
        docker("rm", "--force", container)


def containers_in(folder, *options):
    listing = docker(
        "ps", *options, '--format={{.ID}} {{.Label "com.docker.compose.project.working_dir"}}'
    )
    return [line.split()[0] for line in listing.splitlines() if str(folder) in line]


def read_from(archive, name):
    with tarfile.open(archive) as tar:
        return json.load(tar.extractfile(name))


def answer_in(folder):
    return json.loads((folder / "answer.json").read_text())["predictions"][0]["actions"]


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("kind", ["Estimator", "RLEstimator"])
def test_version_2_fits_and_deploys(call, tmp_path, kind, hosts):
    settings = ONE_ITERATION | {
        "rl.training.config.lr": 0.0001,
        "rl.training.config.num_workers": hosts - 1,
    }
    asked = OBSERVATION if (kind, hosts) == ("RLEstimator", 1) else None
    job = call(
        2,
        "fit",
        kind=kind,
        script="train_by_host.py",
        hyperparameters=settings,
        hosts=hosts,
        observation=asked,
    )
    job.finish()
    archive = job.folder / "model.tar.gz"
    assert read_from(archive, "params.json")["lr"] == 0.0001
    assert read_from(archive, "manifest.json")["episode_reward_mean"] == 10 * hosts
    assert float(re.findall(sdk.metric_definitions()[0]["Regex"], job.log)[-1]) == 10 * hosts
    if asked:
        assert answer_in(tmp_path) == sagemaker_rl.load_policy(archive).act(OBSERVATION)


def test_version_2_evaluates_deploys_and_transforms(call, tmp_path):
    (tmp_path / "model").mkdir()
    archive = shutil.make_archive(
        tmp_path / "model/model", "gztar", jobs.FIXTURES / "format_1/model"
    )
    settings = {"evaluate_episodes": 3}
    channels = {"model": f"file://{tmp_path}/model"}
    job = call(
        2,
        "fit",
        kind="RLEstimator",
        script="evaluate.py",
        hyperparameters=settings,
        channels=channels,
    ).finish()
    assert job.log.count("Episode reward: ") == 3
    assert read_from(job.folder / "output.tar.gz", "data/evaluation.json")["episodes"] == 3

    rows = CARTPOLE_OBSERVATIONS
    (tmp_path / "observations.csv").write_text(
        "".join(",".join(map(str, row)) + "\n" for row in rows)
    )
    (tmp_path / "actions").mkdir()
    call(2, "host", archive=archive, observation=rows[0]).finish()
    policy = sagemaker_rl.load_policy(archive)
    assert answer_in(tmp_path) == policy.act(rows[0])
    (answers,) = tmp_path.glob("actions/**/observations.csv.out")
    assert list(map(int, answers.read_text().split())) == [policy.act(row) for row in rows]


def test_version_3_with_an_entry_script_on_two_hosts(call, tmp_path):
    note = "it's $HOME `id`"
    settings = ONE_ITERATION | {
        "rl.training.config.num_workers": 1,
        "rl.training.config.env_config": {"note": note},
    }
    call(
        3, "train", script="train_by_host.py", hyperparameters=settings, way="entry_script", hosts=2
    ).finish()
    archive = tmp_path / "compressed_artifacts/model.tar.gz"
    assert read_from(archive, "params.json")["env_config"] == {"note": note}
    assert read_from(archive, "manifest.json")["episode_reward_mean"] == 20
    with tarfile.open(archive.with_name("output.tar.gz")) as tar:
        assert any(name.endswith("data/intermediate/metrics.jsonl") for name in tar.getnames())


def test_version_3_with_our_command_saves_when_it_is_stopped(call, tmp_path):
    job = call(
        3,
        "train",
        script="train_toy.py",
        hyperparameters={"rl.launcher.saved_model": False},
        way="command",
    )
    job.wait_for("training_iteration: 2,")
    docker("stop", "-t", 120, *containers_in(tmp_path))
    job.process.wait(120)
    assert (
        read_from(tmp_path / "compressed_artifacts/model.tar.gz", "manifest.json")["status"]
        == "interrupted"
    )
