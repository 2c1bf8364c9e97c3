"""`sagemaker-rl check`."""

import jobs
import pytest

TOY = jobs.SCRIPTS / "train_toy.py"


@pytest.mark.slow
def test_it_reports_keys_the_path_and_the_env_and_leaves_nothing(tmp_path):
    settings = [
        "rl.training.config.soft_horizon=true",
        'rl.training.config.env_config={"pay": 0, "bonus": 2}',
    ]
    result = jobs.cli(
        "check", TOY, "--output=ml", *(f"--set={setting}" for setting in settings), cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    for text in (
        "[script, as config.num_sgd_iter]",
        "Dropped 'rl.training.config.soft_horizon'",
        "Training takes the fast path.",
        "with a mean of 10 steps and 20 reward.\nThe check passed.",
    ):
        assert text in result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_finds_a_fault_past_the_first_step():
    result = jobs.cli(
        "check", TOY, '--set=rl.training.config.env_config={"fault": "raise", "fault_at": 15}'
    )
    assert result.returncode == 1
    assert result.stderr.startswith("The check failed. ValueError: the simulator broke (at ")


@pytest.mark.slow
def test_it_runs_no_launch_of_the_scripts_own_and_starts_no_ray(tmp_path):
    result = jobs.cli("check", jobs.SCRIPTS / "train_own_launch.py", "--set=rl.launcher.fast=false")
    assert all(
        text in result.stdout for text in ("own `launch` is not run", "not the fast path", "passed")
    ), result

    (tmp_path / "eager.py").write_text("import ray\nray.init()\n")
    assert "`check` starts no cluster" in jobs.cli("check", tmp_path / "eager.py").stderr
