"""Loading and evaluating a stored model.

The fixture is a real job's output in format 1, and must never change.
"""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile

import boto3
import jobs
import pytest

from sagemaker_rl import load_policy
from sagemaker_rl.errors import InputError, ModelError

STORED = jobs.FIXTURES / "format_1/model"
FALLING_RIGHT = [0, 0, 0.1, 1]
FALLING_LEFT = [0, 0, -0.1, -1]


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(STORED, tmp_path / "model")


def pack(folder, target):
    with tarfile.open(target, "w:gz") as tar:
        tar.add(folder, ".")
    return target


def test_format_1_still_balances_the_pole_and_a_seed_repeats():
    result = jobs.evaluate(STORED, "--episodes", 5)
    assert result["episodes"] == len(result["rewards"]) == 5
    assert result["min_reward"] <= result["mean_reward"] <= result["max_reward"]
    assert result["mean_reward"] >= 150
    assert result == jobs.evaluate(STORED, "--episodes", 5)


def test_another_seed_gives_other_episodes():
    plays = [
        jobs.evaluate(STORED, "--env", "wobbly:make", "--seed", seed, cwd=jobs.SCRIPTS)
        for seed in (1, 1, 2)
    ]
    assert plays[0]["rewards"] == plays[1]["rewards"] != plays[2]["rewards"]


def test_evaluation_imports_neither_ray_nor_torch():
    code = (
        "import sys; sys.modules.update(ray=None, torch=None, tensorflow=None)\n"
        "import sagemaker_rl; "
        f"print(sagemaker_rl.load_policy({str(STORED)!r}).act({FALLING_RIGHT}))\n"
        "from sagemaker_rl.cli.main import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "evaluate", STORED], capture_output=True, text=True
    )
    assert re.match(
        r"1\n(Episode reward: [\d.]+\. Episode steps: \d+\n){10}Mean Reward: ", result.stdout
    ), result.stderr


def test_archive_and_s3_uri_load(model, tmp_path, s3_endpoint):
    archive = pack(model, tmp_path / "model.tar.gz")
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="models", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    s3.upload_file(str(archive), "models", "job/model.tar.gz")
    for location in (archive, "s3://models/job/model.tar.gz", tmp_path):
        policy = load_policy(location)
        assert (policy.act(FALLING_RIGHT), policy.act(FALLING_LEFT)) == (1, 0)
    with pytest.raises(ModelError, match=r"Cannot download s3://models/other\.tar\.gz"):
        load_policy("s3://models/other.tar.gz")


def edit_manifest(model, **changes):
    file = model / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda m: (m / "policy.onnx").write_bytes(b"x"),
            "'policy.onnx' does not match its SHA-256",
        ),
        (lambda m: (m / "params.json").unlink(), "'params.json' is missing"),
        (lambda m: (m / "manifest.json").unlink(), "has no manifest.json"),
        (lambda m: (m / "manifest.json").write_text('{"format'), "manifest.json is damaged"),
        (lambda m: (m / "manifest.json").write_text("[" * 100_000), "manifest.json is damaged"),
        (lambda m: edit_manifest(m, files={}), "no SHA-256 for policy.onnx"),
        (
            lambda m: edit_manifest(m, format_version=4),
            "manifest.json has format version 4.*Upgrade",
        ),
    ],
)
def test_damaged_model_is_refused_with_the_files_name(model, damage, message):
    damage(model)
    with pytest.raises(ModelError, match=message):
        load_policy(model)
    result = jobs.cli("evaluate", model)
    assert result.returncode == 1
    assert re.search(message, result.stderr)
    assert "Traceback" not in result.stderr


def test_fields_and_files_added_later_do_no_harm(model):
    edit_manifest(model, later="field")
    (model / "code").mkdir()
    (model / "code/inference.py").touch()
    assert load_policy(model).act(FALLING_RIGHT) == 1


@pytest.mark.parametrize("kind", ["parent", "absolute", "symlink", "hardlink"])
def test_archive_cannot_write_outside_its_folder(tmp_path, kind):
    target = tmp_path / "escaped"
    names = {"parent": "../" * 9 + str(target), "absolute": str(target)}
    with tarfile.open(tmp_path / "bad.tar.gz", "w:gz") as tar:
        if kind not in names:
            link = tarfile.TarInfo("door")
            link.type = tarfile.SYMTYPE if kind == "symlink" else tarfile.LNKTYPE
            link.linkname = str(tmp_path)
            tar.addfile(link)
        tar.addfile(tarfile.TarInfo(names.get(kind, "door/escaped")), io.BytesIO())
    with pytest.raises(ModelError, match="is refused"):
        load_policy(tmp_path / "bad.tar.gz")
    assert not target.exists()


def test_cut_off_archive_is_refused(model, tmp_path):
    archive = pack(model, tmp_path / "model.tar.gz")
    archive.write_bytes(archive.read_bytes()[:3000])
    with pytest.raises(ModelError, match=r"model\.tar\.gz is not a whole"):
        load_policy(archive)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ([0, 0, 0], r"shape \(3,\), but its space has shape \(4,\)"),
        ([0, 0, 0, float("nan")], "NaN"),
        ("abc", "numbers"),
    ],
)
def test_bad_observation_says_what_was_expected(observation, message):
    with pytest.raises(InputError, match=message):
        load_policy(STORED).act(observation)


def test_evaluation_plays_no_plain_env_for_a_custom_creator_unless_it_is_named(model):
    edit_manifest(model, env_setup={"custom": True})
    result = jobs.cli("evaluate", model, "--episodes", 1)
    assert result.returncode == 1
    assert "To play the plain one, give `--env CartPole-v1`" in result.stderr
    assert jobs.cli("evaluate", model, "--episodes", 1, "--env", "CartPole-v1").returncode == 0
    edit_manifest(model, env="os:getpid")
    result = jobs.cli("evaluate", model)
    assert result.returncode == 1
    assert "--script" in result.stderr


def test_wrong_env_is_named():
    assert "observation space is box[6], but the model was trained on box[4]" in (
        jobs.cli("evaluate", STORED, "--env", "Acrobot-v1").stderr
    )


@pytest.mark.slow
@pytest.mark.parametrize("packed", [False, True])
def test_evaluation_job_under_the_real_train_command(model, tmp_path, packed):
    (tmp_path / "packed").mkdir()
    channel = pack(model, tmp_path / "packed/model.tar.gz").parent if packed else model
    hyperparameters = {"evaluate_episodes": 3, "algorithm": "PPO", "env": "CartPole-v1"}
    job = jobs.toolkit_train(
        tmp_path / "ml", jobs.ROOT / "examples/evaluate.py", hyperparameters, {"model": channel}
    )
    job.finish()
    rewards = [
        float(r)
        for r in re.findall(r"^Episode reward: (\S+)\. Episode steps: \d+$", job.log, re.MULTILINE)
    ]
    assert (
        json.loads((job.folder / "output/data/evaluation.json").read_text())["rewards"] == rewards
    )
    assert len(rewards) == 3
    assert f"Max Reward: {max(rewards)}\nMin Reward: {min(rewards)}" in job.log
