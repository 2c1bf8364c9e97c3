"""Local mode touches only what it wrote."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jobs
import pytest

from sagemaker_rl.cli.local import job_folder
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.job.context import Job
from sagemaker_rl.report import job_end

RESOURCES = job_folder.resource_config("algo-1", ["algo-1"], "lo")


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def snapshot(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def lay_out(output, hosts=1, **channels):
    job = job_folder.LocalJob.of(Path(__file__), output, {"a": 1}, channels, hosts)
    job.check_output_folder(only_check=False)
    job_folder.write_inputs(output, job.hyperparameters, channels, RESOURCES)


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"input/config/{name}.json"
            for name in ("hyperparameters", "resourceconfig", "inputdataconfig")
        ),
        "output/intermediate/metrics.jsonl",
        "output/failure",
        "output/intermediate/events.jsonl",
        "hosts/algo-2/output/failure",
        "input/data/maps/a",
        "model",
    ],
)
def test_a_file_of_the_users_is_refused_before_anything_changes(tmp_path, name):
    put(tmp_path / "ml" / name, "{}\n")
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=name.removesuffix("/a")):
        lay_out(tmp_path / "ml", hosts=2, maps=jobs.SCRIPTS)
    assert snapshot(tmp_path) == before


def test_our_files_are_replaced_until_the_user_changes_one(tmp_path):
    lay_out(tmp_path)
    failure = put(tmp_path / "output/failure")
    put(tmp_path / "output/intermediate/events.jsonl", "damaged")
    lay_out(tmp_path)
    assert not failure.exists()
    put(tmp_path / "input/config/hyperparameters.json", "{}\n")
    with pytest.raises(UserError, match="which it did not write"):
        lay_out(tmp_path)


def test_only_our_links_are_removed(tmp_path):
    data = tmp_path / "ml/input/data"
    source = put(tmp_path / "source/file.txt").parent
    (data / "folder").mkdir(parents=True)
    for name in ("own", "folder/own"):
        (data / name).symlink_to(source)
    lay_out(tmp_path / "ml", own=data / "own", a=source, b=source / "file.txt")
    lay_out(tmp_path / "ml", a=source / "file.txt", b=source)
    assert (data / "a/file.txt").is_symlink() and (data / "b").is_symlink()
    with pytest.raises(UserError, match="already holds data"):
        lay_out(tmp_path / "ml", own=put(tmp_path / "other.txt"))
    lay_out(tmp_path / "ml")
    assert sorted(os.listdir(data)) == ["folder", "own"]
    assert os.listdir(data / "folder/own") == ["file.txt"]


def test_a_folder_of_the_first_release_is_taken_over(tmp_path):
    documents = {
        "hyperparameters": {"a": "2"},
        "resourceconfig": RESOURCES,
        "inputdataconfig": {"old": {}},
    }
    for name, document in documents.items():
        put(tmp_path / f"input/config/{name}.json", json.dumps(document, indent=2) + "\n")
    (tmp_path / "input/data").mkdir()
    for name in ("old", "own"):
        (tmp_path / "input/data" / name).symlink_to(jobs.SCRIPTS)
    put(tmp_path / "output/failure")
    lay_out(tmp_path)
    assert os.listdir(tmp_path / "input/data") == ["own"]
    assert json.loads((tmp_path / "input/config/hyperparameters.json").read_text()) == {"a": "1"}


@pytest.mark.slow
def test_a_read_only_folder_gets_a_clear_error(tmp_path):
    (tmp_path / "ml").mkdir()
    prefix = jobs.with_mount(tmp_path / "ml", "ro")
    log = jobs.train_toy(tmp_path / "ml", prefix=prefix).finish(code=1).log
    assert log.startswith(
        f"Error: Cannot use {tmp_path}/ml as the output folder: {tmp_path}/ml is read-only."
    )


@pytest.mark.slow
def test_check_sees_the_model_and_the_checkpoints_and_writes_nothing(tmp_path):
    put(tmp_path / "sibling.py", "")
    show = "print(*glob.glob('[cm]*/*', root_dir=os.environ['SAGEMAKER_BASE_DIR']))"
    put(tmp_path / "train.py", f"import glob, os, sibling\n{show}\n")
    put(tmp_path / "model/a"), put(tmp_path / "checkpoints/b")
    before = snapshot(tmp_path)
    variables = jobs.user_environment(PYTHONDONTWRITEBYTECODE="")
    result = jobs.cli("check", "train.py", "--output=.", cwd=tmp_path, env=variables)
    assert sorted(result.stdout.split()) == ["checkpoints/b", "model/a"]
    assert snapshot(tmp_path) == before


def test_a_report_replaces_only_a_report(tmp_path):
    own = put(tmp_path / "output/data/report.html", "<!doctype html><title>Training report</title>")
    run = jobs.FIXTURES / "format_1/intermediate"
    assert [jobs.cli("report", run, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
    assert "not one of our reports" in jobs.cli("report", run, cwd=own.parent).stderr
    job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)})
    with job.claimed(), job_end.reported(job):
        pass
    assert own.stat().st_size < 100 < own.with_name("training-report.html").stat().st_size


def test_evaluation_keeps_the_videos_that_are_there(tmp_path):
    own = put(tmp_path / "episode-000.mp4")
    model = jobs.FIXTURES / "format_1/model"
    evaluate(model, episodes=1, horizon=2, video_dir=tmp_path)
    assert own.read_text() == "mine"
    assert sorted(os.listdir(tmp_path)) == ["episode-000.mp4", "episode-001.mp4"]
    with pytest.raises(UserError, match="is not a folder"):
        evaluate(model, video_dir=own)


@pytest.fixture
def with_fake_docker(tmp_path):
    """The variables under which `docker` is tests/scripts/fake_docker.py."""
    put(
        tmp_path / "bin/docker",
        f'#!/bin/sh\nexec {sys.executable} -S {jobs.SCRIPTS}/fake_docker.py "$@"\n',
    ).chmod(0o755)
    return jobs.user_environment(
        PATH=f"{tmp_path}/bin:{os.environ['PATH']}", FAKE_DOCKER_STATE=str(tmp_path)
    )


def test_docker_gets_secrets_but_not_in_its_arguments_or_the_output_folder(
    tmp_path, with_fake_docker
):
    options = ["--env=LICENCE_KEY=Zq7-a", "-e", "DSN=Server=x;Pwd=Zq7-b", "--env=SIZE=3"]
    arguments = [
        "--set=pwd=Zq7-c",
        "--set=token=${env:SIM_LOGIN}",
        *(f"--docker-option={option}" for option in options),
    ]
    variables = with_fake_docker | {"SIM_LOGIN": "Zq7-d"}
    result = jobs.cli(
        "train", __file__, "--image=i", "--output", tmp_path / "ml", *arguments, env=variables
    )
    assert result.returncode == 0, result.stderr
    run = json.loads((tmp_path / "run.json").read_text())
    assert "Zq7" not in f"{run['arguments']}{snapshot(tmp_path / 'ml')}"
    assert {"--env=LICENCE_KEY", "DSN", "--env=SIZE=3", "--env=SIM_LOGIN"} <= set(run["arguments"])
    assert (run["variables"]["LICENCE_KEY"], run["hyperparameters"]["pwd"]) == ("Zq7-a", '"Zq7-c"')
    assert not Path(run["file"]).exists()


def test_check_in_docker_cannot_write_to_the_folder(tmp_path, with_fake_docker):
    project = put(tmp_path / "project/setup.py").parent
    put(project / "model/a"), put(project / "checkpoints/b"), put(project / "train.py")
    before = snapshot(project)
    assert (
        jobs.cli(
            "check", "train.py", "--image=i", "--output=.", cwd=project, env=with_fake_docker
        ).returncode
        == 0
    )
    arguments = json.loads((tmp_path / "run.json").read_text())["arguments"]
    mounts = [argument for argument in arguments if f"source={project}" in argument]
    assert [mount.partition("/opt/ml/")[2] for mount in mounts] == [
        "checkpoints,readonly",
        "model,readonly",
    ]
    assert "--env=PYTHONDONTWRITEBYTECODE=1" in arguments
    assert snapshot(project) == before


def test_a_closed_terminal_stops_the_container_and_lets_it_save(tmp_path, with_fake_docker):
    command = [
        jobs.BIN / "sagemaker-rl",
        "train",
        __file__,
        "--image=i",
        "--output",
        tmp_path / "ml",
    ]
    command.append("--docker-option=--env=RUN_UNTIL_STOPPED")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": with_fake_docker}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL), **options
    ) as process:
        assert b"training\n" in iter(process.stdout.readline, b"")
        process.stdout.close()
        process.send_signal(signal.SIGHUP)
        assert process.wait(30) == 143
    assert (tmp_path / "signal").read_text() == "--signal=15"
    assert (tmp_path / "saved").exists()
