"""A `sys.exit()` in the user's code is reported like any other exception of theirs."""

import inspect
import signal
import sys
import time

import jobs
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from toy_envs import Corridor

from sagemaker_rl.envs.multi_agent import make_adapter
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.stop_signal import StopSignal


def leave(code=None):
    sys.exit(code)


WHERE = f"(at {__file__}:{inspect.getsourcelines(leave)[1] + 1}, in leave)"


class Leaves(Corridor):
    def __init__(self, config):
        super().__init__(config)
        self._leave_in("__init__")

    def reset(self, **options):
        self._leave_in("reset")
        return super().reset(**options)

    def step(self, action):
        self._leave_in("step")
        return super().step(action)

    def _leave_in(self, method):
        if self.config["method"] == method and self.steps >= self.config.get("after", 0):
            leave(self.config.get("code"))


def headline_of(function, *arguments, **options):
    with pytest.raises(RuntimeError) as caught:
        function(*arguments, **options)
    return diagnosis.headline(caught.value)


@pytest.mark.parametrize(
    ("method", "code"), [("__init__", 0), ("reset", "no licence"), ("step", 143)]
)
def test_in_the_env_before_training(bench, method, code):
    headline = headline_of(bench.spec, Leaves, env_config={"method": method, "code": code})
    assert headline == f"ExitCalled: Your code called sys.exit({code!r}) {WHERE}"


@pytest.mark.parametrize("method", ["reset", "step"])
@pytest.mark.usefixtures("on_both_paths")
def test_in_the_env_during_training(bench, method):
    assert headline_of(bench.trained, Leaves, env_config={"method": method, "after": 5}).endswith(
        f"exit() {WHERE}"
    )


@pytest.mark.parametrize(
    "hook", ["__init__", "on_algorithm_init", "on_episode_end", "on_train_result"]
)
def test_in_a_callback(bench, hook):
    callbacks = type("Callbacks", (RLlibCallback,), {hook: lambda self, **_: leave()})
    assert headline_of(bench.trained, Corridor, callbacks=callbacks).endswith(WHERE)


def test_in_an_evaluation_function(bench):
    config = {"evaluation_interval": 1, "custom_eval_function": lambda algorithm, group: leave()}
    assert headline_of(bench.trained, Corridor, **config).endswith(WHERE)


def test_in_a_rollout_worker(run):
    trainer = run.trainer(Leaves, env_config={"method": "step", "after": 5})
    trainer.algorithm.feed._publish(0)
    assert headline_of(run.worker(Leaves).result, 20).endswith(WHERE)


@pytest.mark.slow
def test_in_a_remote_runner_of_a_real_job(tmp_path):
    (tmp_path / "leaving.py").write_text(
        "import sys\n"
        "from toy_envs import Corridor\n"
        "class Leaving(Corridor):\n"
        "    def step(self, action):\n"
        "        return sys.exit(0) if self.steps > 5 else super().step(action)\n"
    )
    config = {"env": f"{tmp_path / 'leaving.py'}:Leaving", "num_workers": 1}
    settings = {"launcher.max_restarts": 0}
    job = jobs.train_toy(
        tmp_path / "job", config=config, settings=settings, env={"PYTHONPATH": str(tmp_path)}
    )
    assert job.finish(code=1).failure.splitlines()[0].endswith("leaving.py:5, in step)")
    assert "Your code called sys.exit(0)" in job.failure


def test_the_exit_of_our_own_signal_handler_passes_through_the_env():
    listener = StopSignal()
    listener.number = signal.SIGINT
    listener._received_at = time.monotonic() - 60
    listener.listen()
    try:
        with pytest.raises(SystemExit, match="130"):
            make_adapter(lambda config: signal.raise_signal(signal.SIGINT), {})
    finally:
        listener.stop_listening()
