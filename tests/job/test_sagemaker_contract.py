"""Where SageMaker differs from local mode."""

import json
import os
import subprocess
import sys
import threading
import time

import boto3
import jobs
import pytest

from sagemaker_rl.cluster import token
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import growing_files, intermediate_output, s3
from sagemaker_rl.job.context import Job, current_job
from sagemaker_rl.training.checkpoints import sagemaker_sync
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.sources import logged_reading
from sagemaker_rl.training.workspace import Workspace

# The toolkit's own watcher, beside a job that logs a row each millisecond.
WATCHED_JOB = """
import os, pathlib, sys, time
from sagemaker_training import intermediate_output as toolkit
watcher = toolkit.start_sync("s3://jobs/run-1", "us-west-2")
from sagemaker_rl.job import context, events, intermediate_output
from sagemaker_rl.training.trials.metrics_log import MetricsLog
job = context.current_job()
log = MetricsLog(job.intermediate_dir)
for number in range(1, 2001):
    row = {f"loss_{index}": number / 7 for index in range(30)}
    log.append(row | {"trial": 0, "timestamp": number, "timesteps_total": number})
    events.EventLog(job.intermediate_dir).note("checkpoint", training_iteration=number)
    assert log.file.read_bytes().endswith(b": %d}\\n" % number)
    time.sleep(0.001)
intermediate_output.finish(job)
(job.output_dir / "success").touch()
watcher.join()
"""


def job_in(folder, **variables):
    return Job.from_variables({"SAGEMAKER_BASE_DIR": str(folder), **variables})


@pytest.mark.slow
def test_the_toolkit_uploads_a_few_times_what_was_written_and_all_of_it(gate, tmp_path):
    variables = jobs.user_environment(SAGEMAKER_BASE_DIR=str(tmp_path), TRAINING_JOB_NAME="job")
    jobs.write_inputs(tmp_path, "train.py", tmp_path, {})
    subprocess.run([sys.executable, "-c", WATCHED_JOB], env=variables, check=True)
    folder = tmp_path / "output/intermediate"
    written = {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
    remote = s3.S3Folder("s3://jobs/run-1/job/output/intermediate")
    assert len(written) == 3
    assert {name: remote.read(name) for name in remote.names()} == written
    # An upload at each row would make this 1,000 times.
    assert gate.bytes_received < 15 * sum(map(len, written.values()))
    assert not (tmp_path / "output/data/intermediate").exists()


def test_a_growing_file_can_be_rewritten_and_deleted(tmp_path):
    path = tmp_path / "log"
    for content in (b"a" * 10**6, b"b"):
        growing_files.append(path, content)
    growing_files.rewrite(path, b"c" * 10**6)
    growing_files.append(path, b"d")
    assert path.read_bytes() == b"c" * 10**6 + b"d"
    path.unlink()
    growing_files.append(path, b"e")
    assert path.read_bytes() == b"e"


@pytest.mark.parametrize(
    ("variables", "is_copied"),
    [
        ({"TRAINING_JOB_NAME": "job"}, True),
        ({"SM_HOSTS": '["algo-1"]'}, True),
        ({"SM_HOSTS": '["algo-1"]', "SAGEMAKER_RL_CALLER_DIR": "/"}, False),
        ({}, False),
    ],
)
def test_output_that_nobody_uploads_goes_with_the_data(tmp_path, variables, is_copied):
    job = job_in(tmp_path, **variables)
    (job.intermediate_dir / "videos").mkdir(parents=True)
    (job.intermediate_dir / "videos/1.mp4").write_text("video")
    intermediate_output.finish(job)
    assert (job.output_data_dir / "intermediate/videos/1.mp4").exists() == is_copied


def test_a_channel_in_pipe_mode_is_refused(tmp_path, monkeypatch, request):
    jobs.write_inputs(tmp_path, "train.py", tmp_path, {})
    channels = {name: {"TrainingInputMode": "Pipe"} for name in ("checkpoint", "logs")}
    (tmp_path / "input/config/inputdataconfig.json").write_text(json.dumps(channels))
    for name in channels:
        os.mkfifo(tmp_path / f"input/data/{name}_0")
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    current_job.cache_clear()
    request.addfinalizer(current_job.cache_clear)
    with pytest.raises(UserError, match=r"'checkpoint' is in Pipe mode.*File or FastFile"):
        Workspace(current_job()).restore_point(None)
    with pytest.raises(UserError, match="'logs' is in Pipe mode"):
        logged_reading._locations(make_plan({"training": {"run": "BC"}}, {}, 1), None)


@pytest.fixture
def without_default_region(monkeypatch, tmp_path):
    for name in ("AWS_DEFAULT_REGION", "AWS_REGION", "SAGEMAKER_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)


def test_the_region_is_the_arns_or_sagemakers(moto, without_default_region, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{moto}")
    arns = {}
    for region in ("eu-west-1", "ap-south-1"):
        client = boto3.Session().client("secretsmanager", region)
        arns[region] = client.create_secret(Name="regional", SecretString=region)["ARN"]
    monkeypatch.setenv(token.SECRET_VARIABLE, "regional")
    with pytest.raises(UserError, match="Give its ARN, or set AWS_REGION"):
        token.read()
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    assert token.read() == "eu-west-1"
    monkeypatch.setenv(token.SECRET_VARIABLE, arns["ap-south-1"])
    assert token.read() == "ap-south-1"
    for own_session in (True, False):
        assert s3.new_client(own_session=own_session).meta.region_name == "eu-west-1"


def test_the_wait_for_sagemakers_sync_ends_at_its_marker_or_at_the_limit(tmp_path, capsys):
    file = tmp_path / "weights.pkl"
    marker = tmp_path / "weights.pkl.sagemaker-uploaded"
    marker.touch()
    os.utime(marker, (0, time.time() - 5))
    file.touch()
    sagemaker_sync.wait_for(tmp_path, limit_s=0.1)
    assert "may not have uploaded 1 file(s)" in capsys.readouterr().out

    threading.Timer(0.3, marker.touch).start()
    sagemaker_sync.wait_for(tmp_path, limit_s=20)
    assert marker.stat().st_mtime >= file.stat().st_mtime
    assert "may not" not in capsys.readouterr().out

    marker.unlink()
    os.utime(file, (0, time.time() - 100))
    sagemaker_sync.wait_for(tmp_path, limit_s=20)
    assert not capsys.readouterr().out


@pytest.mark.slow
def test_an_experiment_file_under_the_toolkit_waits_for_the_sync_when_it_is_stopped(tmp_path):
    (tmp_path / "code").mkdir()
    file = tmp_path / "code/job.yaml"
    file.write_text("env: CartPole-v1\nrun: PPO\nlauncher: {saved_model: false}\n")
    folder = tmp_path / "ml"
    (folder / "input/config").mkdir(parents=True)
    (folder / "input/config/checkpointconfig.json").write_text(
        json.dumps({"LocalPath": str(folder / "checkpoints")})
    )
    hook = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_rl.toolkit:train"}
    job = jobs.toolkit_train(folder, file, {}, env=hook).wait_for("training_iteration: 1,")
    job.process.terminate()
    job.wait_for("Waiting for SageMaker to upload")
    assert job.manifest["status"] == "interrupted"
    assert job.process.poll() is None
    for path in list((folder / "checkpoints").rglob("*")):
        path.with_name(f"{path.name}.sagemaker-uploaded").touch()
    assert "may not have uploaded" not in job.finish(143).log
    copied = folder / "output/data/intermediate/metrics.jsonl"
    assert list(map(json.loads, copied.read_text().splitlines())) == job.metrics
    assert not os.access(folder / "code/job.yaml", os.X_OK)
