"""Jobs that lose their terminal, are frozen, or are ended by their own script."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import time

import jobs
import psutil
import pytest
from starts import contents

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import exit_codes
from sagemaker_rl.job.context import Job

TOY_SCRIPTS = {"PYTHONPATH": str(jobs.SCRIPTS)}


def train_with_output_to(descriptor, folder, **options):
    settings = ("rl.launcher.saved_model=false", "rl.training.config.env_config.step_s=0.002")
    command = [
        jobs.BIN / "sagemaker-rl",
        "train",
        jobs.SCRIPTS / "train_toy.py",
        "--output",
        folder,
    ]
    command += [part for setting in settings for part in ("--set", setting)]
    streams = {"stdin": descriptor, "stdout": descriptor, "stderr": descriptor}
    process = subprocess.Popen(
        command, env=jobs.user_environment(TERM="xterm"), **streams, **options
    )
    os.close(descriptor)
    return process


def read_until(descriptor, text):
    seen = b""
    while text not in seen:
        chunk = os.read(descriptor, 4096)
        assert chunk, seen
        seen += chunk


def assert_saved(folder, process, code):
    try:
        assert process.wait(90) == code
    finally:
        process.kill()
    assert '"status": "interrupted"' in (folder / "model/manifest.json").read_text()
    assert (folder / "output/data/report.html").exists()
    assert not (folder / "output/failure").exists()


@pytest.mark.slow
def test_closing_the_terminal_saves(tmp_path):
    ours, theirs = pty.openpty()
    process = train_with_output_to(theirs, tmp_path, preexec_fn=lambda: os.login_tty(0))
    read_until(ours, b" steps")
    os.close(ours)
    assert_saved(tmp_path, process, 129)


@pytest.mark.slow
def test_a_closed_pipe_stops_nothing_and_ctrl_c_then_saves(tmp_path):
    ours, theirs = os.pipe()
    process = train_with_output_to(theirs, tmp_path, start_new_session=True)
    read_until(ours, b"training_iteration: 1,")
    os.close(ours)
    metrics = tmp_path / "output/intermediate/metrics.jsonl"
    jobs.wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") > 4)
    os.killpg(process.pid, signal.SIGINT)
    assert_saved(tmp_path, process, 130)


def test_a_job_under_nohup_does_not_listen_for_sighup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert exit_codes.stop_signals_to_hear() == [signal.SIGTERM, signal.SIGINT]
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.slow
def test_a_second_ctrl_c_while_publishing_leaves_the_earlier_model(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import time\n"
        "from train_toy import Launcher\n"
        "class Slow(Launcher):\n"
        "    def create_tf_serving_model(self, *_):\n"
        "        print('exporting')\n"
        "        time.sleep(600)\n"
        "Slow.train_main()\n"
    )
    earlier = contents(shutil.copytree(jobs.FIXTURES / "format_1/model", tmp_path / "ml/model"))
    config = {"model": {"fcnet_hiddens": [16]}, "observation_filter": "MeanStdFilter"}
    settings = {"training.env": "CartPole-v1", "training.config": config}
    job = jobs.train(tmp_path / "ml", script, settings=settings, env=TOY_SCRIPTS)
    job.wait_for("training_iteration: 15,")
    job.process.send_signal(signal.SIGINT)
    job.wait_for("exporting")
    time.sleep(2)
    job.process.send_signal(signal.SIGINT)
    assert contents(job.finish(130, timeout_s=60).model) == earlier


@pytest.mark.slow
def test_a_job_that_was_frozen_is_not_taken_for_stalled(tmp_path):
    settings = {"launcher.stall_timeout_s": 6, "launcher.max_restarts": 0}
    options = {
        "config": {"num_workers": 1},
        "env_config": {"step_s": 0.02},
        "stop": {"training_iteration": 4},
    }
    job = jobs.train_toy(tmp_path / "ml", settings=settings, **options)
    driver = psutil.Process(job.process.pid)
    # First all of it, as when a machine is paused. Then only the main process, as Ctrl-Z does.
    for iteration, freezes_all in ((1, True), (2, False)):
        job.wait_for(f"training_iteration: {iteration},")
        frozen = [driver, *(driver.children(recursive=True) if freezes_all else ())]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for process in frozen:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
            time.sleep(float(os.environ.get("FROZEN_S", 9)) if number == signal.SIGSTOP else 0)
    assert job.finish().column("timesteps_total") == [100, 200, 300, 400]
    assert "stalled" not in job.log


def test_the_clock_for_deadlines_leaves_out_the_time_that_its_process_was_frozen():
    code = (
        "import os, signal, time\n"
        "from sagemaker_rl.job.clock import awake_s\n"
        "began = awake_s(); os.kill(os.getpid(), signal.SIGSTOP); woke = awake_s(); "
        "time.sleep(1.5)\n"
        "print(woke - began, awake_s() - woke)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(2.5)
        process.send_signal(signal.SIGCONT)
        frozen_s, asleep_s = map(float, process.stdout.read().split())
    assert frozen_s < 2
    assert asleep_s > 1.2


LAUNCHER = (
    "import sys\n"
    "from sagemaker_rl.ray_launcher import SageMakerRayLauncher\n"
    "class Mine(SageMakerRayLauncher):\n"
)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "    pass\n",
            "There is no model. train.py defines Mine but never starts it. End it with "
            "`Mine().train_main()`.",
        ),
        ("    pass\nsys.exit()\n", "There is no model. train.py defines Mine but never starts it."),
        pytest.param(
            "    def get_experiment_config(self):\n        sys.exit(0)\nMine.train_main()\n",
            "sys.exit(0) was called at {script}:5, in get_experiment_config, before there was a "
            "model.",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "    def launch(self):\n        pass\nMine.train_main()\n",
            "There is no model. The script's own `launch` trained nothing",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_script_that_ends_with_no_model_fails(tmp_path, body, cause):
    script = tmp_path / "train.py"
    script.write_text(LAUNCHER + body)
    assert (
        jobs.train(tmp_path / "ml", script)
        .finish(code=1)
        .failure.startswith(cause.format(script=script))
    )


def test_a_script_with_a_launcher_may_do_other_work(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        LAUNCHER
        + "    pass\nimport os\nopen(os.environ['SM_OUTPUT_DATA_DIR'] + '/result', 'w').close()\n"
    )
    assert (
        "Warning: sagemaker_rl published no model."
        in jobs.train(tmp_path / "ml", script).finish().log
    )


def test_a_folder_that_cannot_be_written_is_a_clear_error(tmp_path, monkeypatch):
    job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)})
    (tmp_path / "checkpoints").touch()
    with (
        pytest.raises(UserError, match=r"Cannot write to .*checkpoints is not a folder"),
        job.claimed(),
    ):
        pass
    monkeypatch.setattr(os, "access", lambda *_: False)  # Root may write anywhere.
    with pytest.raises(UserError, match=r"Cannot write to .*model is read-only"), job.claimed():
        pass
