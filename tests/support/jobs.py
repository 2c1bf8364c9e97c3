"""Runs the product as users do: as commands, in processes of their own."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "tests/scripts"
FIXTURES = ROOT / "tests/fixtures"
STARTUP = ROOT / "tests/support/startup"
BIN = Path(sys.executable).parent
WITHOUT_RAY_OR_TORCH = (
    "import sys; sys.modules['ray'] = sys.modules['torch'] = None; from sagemaker_rl.cli.main "
    "import main; main()"
)
TINY_PPO = {
    "train_batch_size": 100,
    "minibatch_size": 50,
    "num_epochs": 1,
    "model": {"fcnet_hiddens": [8]},
}


def user_environment(**extra):
    """Without what the tests' own Ray has put into this process."""
    ours = ("RAY_", "TUNE_", "SAGEMAKER_", "SM_", "PYTHONPATH", "RLLIB_", "SPT_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    search_path = filter(None, [extra.get("PYTHONPATH"), str(STARTUP)])
    return inherited | extra | {"PYTHONPATH": os.pathsep.join(search_path)}


def cli(*arguments, **options):
    command = [BIN / "sagemaker-rl", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, **{"env": user_environment(), **options}
    )


def evaluate(model, *arguments, **options):
    result = cli("evaluate", model, "--json", "--seed", 1, "--episodes", 2, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Job:
    """A running command whose output folder is `folder`."""

    def __init__(self, folder, command, env=None, **options):
        self.folder = Path(folder)
        self._log = self.folder.with_name(f"{self.folder.name}-{time.monotonic_ns()}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                stdout=log,
                stderr=subprocess.STDOUT,
                env=user_environment(**(env or {})),
                start_new_session=True,
                **options,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, condition, timeout_s=180):
        is_met = (lambda: condition in self.log) if isinstance(condition, str) else condition
        deadline = time.monotonic() + timeout_s
        while not is_met():
            if (self.process.poll() is not None and not is_met()) or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(f"Never saw {condition!r}:\n{self.log}")
            time.sleep(0.05)
        return self

    def finish(self, code=0, timeout_s=400):
        try:
            assert self.process.wait(timeout_s) == code, self.log
        except subprocess.TimeoutExpired:
            raise AssertionError(f"Still running:\n{self.log}") from None
        finally:
            self.process.kill()
        return self

    @property
    def model(self):
        return self.folder / "model"

    @property
    def manifest(self):
        return json.loads((self.model / "manifest.json").read_text())

    @property
    def params(self):
        return json.loads((self.model / "params.json").read_text())

    @property
    def failure(self):
        file = self.folder / "output/failure"
        return file.read_text() if file.exists() else None

    @property
    def metrics(self):
        text = (self.folder / "output/intermediate/metrics.jsonl").read_text()
        return [json.loads(line, parse_constant=_refuse) for line in text.splitlines()]

    def column(self, key):
        return [row[key] for row in self.metrics]

    @property
    def checkpoints(self):
        records = self.folder.glob("checkpoints/*/checkpoint_*/checkpoint.json")
        return sorted(int(record.parent.name.rpartition("_")[2]) for record in records)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def train(folder, script, *arguments, settings=None, prefix=(), **options):
    """Starts `sagemaker-rl train`. The keys of `settings` follow `rl.`."""
    settings = {"launcher.saved_model": False, **(settings or {})}
    assignments = [
        part
        for key, value in settings.items()
        for part in ("--set", f"rl.{key}={json.dumps(value)}")
    ]
    command = [
        *prefix,
        BIN / "sagemaker-rl",
        "train",
        script,
        "--output",
        folder,
        *assignments,
        *arguments,
    ]
    return Job(folder, command, **options)


def train_toy(
    folder, *arguments, stop=None, config=None, env_config=None, settings=None, **options
):
    """Starts tests/scripts/train_toy.py, which is PPO on `Corridor` with 100 steps an iteration."""
    given = {
        "training.stop": stop,
        "training.config": config,
        "training.config.env_config": env_config,
    }
    settings = {**{key: value for key, value in given.items() if value}, **(settings or {})}
    return train(folder, SCRIPTS / "train_toy.py", *arguments, settings=settings, **options)


def write_inputs(folder, program, source, hyperparameters, channels=()):
    """Lays a job's inputs out as SageMaker does."""
    encoded = {
        "sagemaker_program": program,
        "sagemaker_submit_directory": str(source),
        **hyperparameters,
    }
    documents = {
        "hyperparameters": {key: json.dumps(value) for key, value in encoded.items()},
        "inputdataconfig": {name: {"TrainingInputMode": "File"} for name in channels},
        "resourceconfig": {
            "current_host": "localhost",
            "hosts": ["localhost"],
            "network_interface_name": "lo",
        },
    }
    for name in ("input/config", "input/data", "output", "model"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, document in documents.items():
        (folder / f"input/config/{name}.json").write_text(json.dumps(document))


def toolkit_train(folder, script, hyperparameters, channels=(), env=None):
    """Starts the real `train` command of sagemaker-training."""
    write_inputs(folder, Path(script).name, Path(script).parent, hyperparameters, channels)
    for name in channels:
        (folder / "input/data" / name).symlink_to(channels[name])
    return Job(
        folder,
        [BIN / "train"],
        {"SAGEMAKER_BASE_DIR": str(folder), "USE_SMDEBUG": "0", **(env or {})},
    )


def with_mount(path, options):
    """A command prefix under which `path` is a tmpfs with those options."""
    script = f'mount -t tmpfs -o {options} tmpfs "$0" && exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-c", script, path]
    attempt = subprocess.run(["env", *prefix, "true"], capture_output=True, text=True)
    if attempt.returncode:
        pytest.skip(f"It needs the right to mount a file system. {attempt.stderr.strip()}")
    return prefix


def assert_all_gone(processes):
    deadline = time.monotonic() + 10
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, process.cmdline()
                time.sleep(0.1)
