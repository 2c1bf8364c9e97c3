import signal

import jobs
import pytest
import rules
import train_duel
from rules import Shop

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.evaluation.requirements import Requirements
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.manifest import read_manifest
from sagemaker_rl.training.workspace import Workspace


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


def test_a_least_score_is_tested_in_the_env_of_evaluation(requirements, capsys):
    launcher = {"required_reward": 150, "test_episodes": 30}
    with pytest.raises(SageMakerRLError, match=r"is below the required 150\. The model is kept"):
        requirements(launcher).test_published_model()
    requirements(launcher, evaluation_config={"env_config": {"days": 2}}).test_published_model()
    output = capsys.readouterr().out
    assert "on 30 episodes" in output and "reaches the required 150" in output


@pytest.mark.parametrize(
    ("bonus", "message"), [(-1, "The model is worse than"), (0, "cannot tell the model from")]
)
def test_only_a_clear_win_passes(requirements, bonus, message):
    launcher = {"must_beat": rules.never}
    requirements(launcher, env_config={"bonus": 1}).test_published_model()
    with pytest.raises(SageMakerRLError, match=message):
        requirements(launcher, env_config={"bonus": bonus}).test_published_model()


def test_mistakes_show_before_training(requirements, bench):
    with pytest.raises(UserError, match="ZeroDivisionError"):
        requirements({"must_beat": "rules:broken"}).rehearse()
    with pytest.raises(UserError, match="own model folder"):
        requirements({"must_beat": str(bench.folder / "model")}).rehearse()


def test_an_endless_episode_or_a_signal_ends_the_test(requirements):
    endless = requirements({"required_reward": 0, "stall_timeout_s": 0.3}, env_config={"days": -1})
    with pytest.raises(SageMakerRLError, match=r"could not be tested\. An episode took more than"):
        endless.test_published_model()
    endless._workspace.stop_signal.number = signal.SIGTERM
    with pytest.raises(SystemExit, match="143"):
        endless.test_published_model()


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
    own.test_published_model()


@pytest.mark.slow
def test_a_job_that_misses_fails_and_keeps_its_model(tmp_path):
    settings = {"launcher.required_reward": 11, "launcher.must_beat": "rules:always"}
    job = jobs.train_toy(tmp_path, stop={"training_iteration": 1}, settings=settings)
    job.finish(1)
    assert job.failure.startswith("The model misses a requirement. The mean reward is")
    assert "the baseline rules:always" in job.failure
    assert read_manifest(job.model).warnings[-1] in job.failure
    assert jobs.evaluate(job.model, "--env", "toy_envs:make_corridor", cwd=jobs.SCRIPTS)["episodes"]
