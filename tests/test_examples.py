import jobs
import pytest

pytestmark = pytest.mark.slow
EXAMPLES = jobs.ROOT / "examples"
BRIEFLY = {"training.stop.training_iteration": 1, "training.config.train_batch_size": 1200}


@pytest.mark.parametrize(
    ("name", "settings", "env_arguments", "bar"),
    [
        ("cartpole", {}, (), 475),
        ("knapsack", {"training.config.seed": 0}, ("--env", EXAMPLES / "knapsack.py:Knapsack"), 1.15),
        ("signalling", {"training.config.seed": 0}, ("--script", EXAMPLES / "signalling.py"), 0.9),
        ("custom_model", BRIEFLY, (), 8),
        ("roboschool_reacher", BRIEFLY, ("--script", EXAMPLES / "roboschool_reacher.py"), -60),
        ("roboschool_hopper", BRIEFLY, (), 0),
    ],
)
def test_example_trains_and_evaluates(tmp_path, name, settings, env_arguments, bar):
    job = jobs.train(tmp_path / "ml", EXAMPLES / f"{name}.py", settings=settings).finish()
    episodes = 200 if name in ("knapsack", "signalling") else 10
    assert jobs.evaluate(job.model, "--episodes", episodes, *env_arguments)["mean_reward"] >= bar
