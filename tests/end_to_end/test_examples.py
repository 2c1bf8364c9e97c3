import jobs
import pytest

pytestmark = pytest.mark.slow
EXAMPLES = jobs.ROOT / "examples"
BRIEFLY = {"training.stop.training_iteration": 1, "training.config.train_batch_size": 1200}


@pytest.mark.parametrize(
    ("name", "settings", "env_arguments", "bar"),
    [
        ("cartpole", {}, (), 475),
        (
            "knapsack",
            {"training.config.seed": 0},
            ("--env", EXAMPLES / "knapsack.py:Knapsack"),
            1.15,
        ),
        ("signalling", {"training.config.seed": 0}, ("--script", EXAMPLES / "signalling.py"), 0.9),
        ("own_algorithm", {}, (), 100),
        ("custom_model", BRIEFLY, (), 8),
        ("roboschool_reacher", BRIEFLY, ("--script", EXAMPLES / "roboschool_reacher.py"), -60),
        ("roboschool_hopper", BRIEFLY, (), 0),
    ],
)
def test_example_trains_and_evaluates(tmp_path, name, settings, env_arguments, bar):
    job = jobs.train(tmp_path / "ml", EXAMPLES / f"{name}.py", settings=settings).finish()
    episodes = 200 if name in ("knapsack", "signalling") else 10
    assert jobs.evaluate(job.model, "--episodes", episodes, *env_arguments)["mean_reward"] >= bar


def test_bcq_balances_the_pole_from_logged_play_of_mixed_quality(tmp_path):
    rewards = []
    for seed, (epsilon, episodes) in enumerate([(1, 300), (0.7, 150), (0.3, 50)]):
        playing = (
            "--env",
            "CartPole-v0",
            "--epsilon",
            epsilon,
            "--episodes",
            episodes,
            "--seed",
            seed,
        )
        rewards += jobs.evaluate(
            jobs.FIXTURES / "format_1/model", *playing, "--record", tmp_path / "logs"
        )["rewards"]
    assert sum(rewards) / len(rewards) < 75
    channel = ("--channel", f"train={tmp_path / 'logs'}")
    job = jobs.train(tmp_path / "ml", EXAMPLES / "logged_cartpole.py", *channel).finish()
    assert jobs.evaluate(job.model, "--episodes", 100)["mean_reward"] >= 150
    estimates = job.metrics[-1]["estimates"]
    assert estimates["sequential_doubly_robust_low"] > estimates["logged_return_high"]
    assert "estimates[doubly_robust]: " in job.log
    assert "no episode has ended" not in job.log
