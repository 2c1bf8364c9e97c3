import signal

import jobs
import numpy as np
import pytest
import rules
import train_duel
from rules import Shop

from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.evaluation.requirements import Requirements
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.manifest import read_manifest
from sagemaker_rl.training.workspace import Workspace


@pytest.fixture
def stored():
    return load_model(jobs.FIXTURES / "format_1/model")


@pytest.fixture
def requirements(bench):
    """Of a job in `Shop`, whose published model is the stored one."""

    def make(launcher, **config):
        workspace = Workspace(Job.from_variables({"SAGEMAKER_BASE_DIR": str(bench.folder)}))
        workspace.job.intermediate_dir.mkdir(parents=True, exist_ok=True)
        if not workspace.job.model_dir.exists():
            workspace.job.model_dir.symlink_to(jobs.FIXTURES / "format_1/model")
        spec = bench.spec(Shop, launcher=launcher, **config)
        return Requirements(workspace, spec)

    return make


def test_a_least_score_is_tested_in_the_env_of_evaluation_or_of_the_test(
    requirements, stored, capsys
):
    launcher = {"required_reward": 150, "test_episodes": 30}
    two_days = {"evaluation_config": {"env_config": {"days": 2}}}
    assert "is below the required 150" in requirements(launcher).test(stored)
    assert requirements(launcher, **two_days).test(stored) is None
    output = capsys.readouterr().out
    assert "on 30 episodes" in output and "reaches the required 150" in output
    assert requirements(launcher | {"test_env_config": {"days": 1}}, **two_days).test(stored)


@pytest.mark.parametrize(
    ("bonus", "message"), [(-1, "The model is worse than"), (0, "cannot tell the model from")]
)
def test_only_a_clear_win_passes(requirements, stored, bonus, message):
    launcher = {"must_beat": rules.never}
    assert requirements(launcher, env_config={"bonus": 1}).test(stored) is None
    assert message in requirements(launcher, env_config={"bonus": bonus}).test(stored)


class History(Shop):
    """It has only so many days on record."""

    def __init__(self, histories):
        super().__init__(bonus=1)
        self.histories = histories

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=(seed or 0) % self.histories + 1)


def test_episodes_that_repeat_count_once():
    def played(histories):
        model = jobs.FIXTURES / "format_1/model"
        options = {"episodes": 60, "seed": 0, "baseline": rules.never}
        return evaluate(model, env=lambda: History(histories), **options)

    one = played(1)
    assert one.to_json()["mean_reward_ci95"] is None
    assert one.to_json()["baseline"]["difference_ci95"] is None
    assert one.to_json()["baseline"]["difference"] > 0 and not one.baseline.is_beaten
    assert "all the same one" in one.baseline.sentence()
    three = played(3)
    low, high = three.to_json()["mean_reward_ci95"]
    assert (high - low) / 2 == pytest.approx(4.3027 * np.std(three.rewards) / 2**0.5, rel=1e-3)
    assert "from the 3 episodes that differ" in " ".join(three.summary_lines())


def test_single_steps_with_luck_are_no_history():
    class Coin(History):
        def reset(self, *, seed=None, options=None):
            self.coin = np.random.default_rng(seed)
            return super().reset()

        def step(self, action):
            return super().step(action)[0], float(self.coin.integers(2)), True, False, {}

    played = evaluate(jobs.FIXTURES / "format_1/model", env=lambda: Coin(1), episodes=50, seed=0)
    assert played.distinct == 50


def test_mistakes_show_before_training(requirements, bench):
    with pytest.raises(UserError, match="ZeroDivisionError"):
        requirements({"must_beat": "rules:broken"}).rehearse()
    with pytest.raises(UserError, match="own model folder"):
        requirements({"must_beat": str(bench.folder / "model")}).rehearse()


def test_an_endless_episode_or_a_signal_ends_the_test(requirements, stored):
    endless = requirements({"required_reward": 0, "stall_timeout_s": 0.3}, env_config={"days": -1})
    assert "not tested against the job's requirements. An episode took more" in endless.test(stored)
    endless._workspace.stop_signal.number = signal.SIGTERM
    assert "the test was interrupted" in endless.test(stored)


def test_a_scripted_opponent_stays_and_does_not_count(bench):
    config = train_duel.Launcher().get_experiment_config()["training"]["config"]
    launcher = {"must_beat": "random"}
    trainer = bench.trained(train_duel.Duel, iterations=6, launcher=launcher, **config)
    model = bench.publish(trainer)
    script = jobs.SCRIPTS / "train_duel.py"
    result = evaluate(model, script=script, seed=0, baseline=lambda seen, agent: 15 - seen["card"])
    assert result.to_json()["mean_reward"] == 2
    assert (result.baseline.rewards, result.baseline.differences) == ([0] * 10, [1] * 10)
    workspace = Workspace(Job.from_variables({"SAGEMAKER_BASE_DIR": str(model.parent)}))
    own = Requirements(workspace, trainer.spec)
    own.rehearse()
    assert own.test(load_model(model)) is None


@pytest.mark.slow
def test_a_job_that_misses_fails_and_keeps_its_model(tmp_path):
    settings = {"launcher.required_reward": 11, "launcher.must_beat": "rules:always"}
    job = jobs.train_toy(tmp_path, stop={"training_iteration": 1}, settings=settings)
    job.finish(1)
    assert job.failure.startswith("The model misses a requirement. The mean reward is")
    assert "the baseline rules:always" in job.failure
    assert read_manifest(job.model).warnings[-1] in job.failure
    assert jobs.evaluate(job.model, "--env", "toy_envs:make_corridor", cwd=jobs.SCRIPTS)["episodes"]
