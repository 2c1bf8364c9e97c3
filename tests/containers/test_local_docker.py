"""`sagemaker-rl train --image`."""

import os
import shutil
import signal
import time
import zipfile

import jobs
import pytest
from engine import SERVING, TRAINING, containers_of, docker

SCRIPT = """
import os, shutil
import wheel_of_mine
from train_toy import Launcher
is_large = shutil.disk_usage("/dev/shm").total > 2**28
print("shm", is_large, "and", os.environ.get("GREETING"), wheel_of_mine.WORD)
print(open(os.environ["SM_CHANNEL_NOTES"] + "/note.txt").read())
Launcher.train_main()
"""
# Root's files would be root's either way. This user keeps only the right to reach our Python and
# the engine.
CAPABILITY = (
    "--securebits=+no_setuid_fixup",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
)
AS_SOMEBODY = ("setpriv", "--reuid=1234", *CAPABILITY)


@pytest.fixture
def project(tmp_path):
    folder = shutil.copytree(jobs.SCRIPTS, tmp_path / 'my "code", v2')
    (folder / "train.py").write_text(SCRIPT)
    (folder / "requirements.txt").write_text("./wheel_of_mine-1-py3-none-any.whl\n")
    with zipfile.ZipFile(folder / "wheel_of_mine-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("wheel_of_mine.py", "WORD = 'installed'")
        wheel.writestr(
            "wheel_of_mine-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: wheel_of_mine\nVersion: 1\n",
        )
        wheel.writestr(
            "wheel_of_mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
        )
        wheel.writestr("wheel_of_mine-1.dist-info/RECORD", "")
    (tmp_path / "note.txt").write_text("from the channel")
    return folder


def test_ctrl_c_saves_files_are_the_users_and_the_same_command_resumes(project, tmp_path):
    user, prefix = (1234, AS_SOMEBODY) if os.getuid() == 0 else (os.getuid(), ())
    options = (
        "--image",
        TRAINING,
        "--channel",
        f"notes={tmp_path}/note.txt",
        "--docker-option=--env=GREETING=hello",
    )
    job = jobs.train(tmp_path / "ml", project / "train.py", *options, prefix=prefix).wait_for(
        "training_iteration: 2,"
    )
    assert "shm True and hello installed\nfrom the channel" in job.log
    assert len(containers_of(job)) == 1
    os.killpg(job.process.pid, signal.SIGINT)
    saved = job.finish(code=130).manifest["training_iteration"]
    assert {path.lstat().st_uid for path in job.folder.rglob("*")} == {user}
    assert not containers_of(job)

    settings = {"training.stop.training_iteration": saved + 1}
    again = jobs.train(
        job.folder, project / "train.py", *options, prefix=prefix, settings=settings
    ).finish()
    assert f"Resuming from iteration {saved} " in again.log
    assert again.manifest["status"] == "completed"


def test_two_containers_share_a_token_and_the_second_samples(tmp_path):
    project = shutil.copytree(jobs.SCRIPTS, tmp_path / "code")
    networks = set(docker("network", "ls", "--quiet", "--filter=name=sagemaker-rl-").split())
    settings = {"training.stop.training_iteration": 1, "training.config.num_workers": 1}
    job = jobs.train(
        tmp_path / "ml",
        project / "train_by_host.py",
        "--image",
        TRAINING,
        "--hosts",
        2,
        settings=settings,
    )
    assert job.finish().column("episode_reward_mean") == [20]
    assert not containers_of(job)
    assert (
        set(docker("network", "ls", "--quiet", "--filter=name=sagemaker-rl-").split()) == networks
    )


def test_a_killed_command_leaves_no_container(tmp_path):
    (tmp_path / "train.py").write_text("import time\nprint('waiting')\ntime.sleep(600)\n")
    job = jobs.train(tmp_path / "ml", tmp_path / "train.py", "--image", TRAINING).wait_for(
        "waiting"
    )
    job.process.kill()
    deadline = time.monotonic() + 30
    while containers_of(job):
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.parametrize(
    ("requirement", "cause"),
    [("", "ZeroDivisionError"), ("./gone.whl", "pip could not install the script's")],
)
def test_a_failure_reaches_the_exit_code_and_the_failure_file(tmp_path, requirement, cause):
    (tmp_path / "train.py").write_text("1 / 0\n")
    (tmp_path / "requirements.txt").write_text(requirement)
    job = jobs.train(tmp_path / "ml", tmp_path / "train.py", "--image", TRAINING).finish(code=1)
    assert cause in job.failure.splitlines()[0]


@pytest.mark.parametrize(
    ("image", "variables", "message"),
    [
        (TRAINING, {"PATH": "/nowhere"}, "there is no `docker` command"),
        (TRAINING, {"DOCKER_HOST": "unix:///nowhere/docker.sock"}, "No Docker engine answers"),
        ("sagemaker-rl:absent", {}, "Docker has no image 'sagemaker-rl:absent'"),
        (SERVING, {}, "is not a training image"),
    ],
)
def test_a_missing_engine_or_image_is_named_before_anything_is_written(
    tmp_path, image, variables, message
):
    job = jobs.train_toy(tmp_path / "ml", "--image", image, env=variables).finish(code=1)
    assert message in job.log
    assert "Traceback" not in job.log
    assert not job.folder.exists()
