"""Which scripts count as those of 2019, and what their settings then mean."""

import types

import pytest

from sagemaker_rl.compat import old_meanings, old_script
from sagemaker_rl.training.prepare.experiment_dict import make_plan


@pytest.mark.parametrize(
    ("files", "is_old"),
    [
        ({"train": "import gym"}, True),
        ({"train": "def make():\n    from envs.shop import Shop", "envs/shop": "import gym"}, True),
        ({"train": "import envs.a", "envs/a": "from . import b", "envs/b": "import gym"}, True),
        ({"train": "from ray.rllib.agents import ppo"}, True),
        ({"train": "from ray.rllib.models import Model"}, True),
        ({"train": "from common.sagemaker_rl.coach_launcher import X"}, True),
        ({"train": "import gym, shop", "shop": "from gymnasium import spaces"}, False),
        ({"train": "from ray.rllib.models import ModelCatalog", "unused": "import gym"}, False),
        ({"train": "import sagemaker_rl.sdk", "sagemaker_rl/sdk": "import gym"}, False),
        ({"train": "import gym ("}, False),
    ],
)
def test_the_rule(tmp_path, files, is_old):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(text)
    assert old_script.is_old(tmp_path / "train.py") is is_old


def revised(run, config=None, launcher=None, checkpoint_settings=None):
    training = {"env": "CartPole-v1", "run": run, "config": config or {}}
    plan = make_plan({"training": training, "launcher": launcher or {}}, {}, 2)
    record = types.SimpleNamespace(settings=checkpoint_settings)
    workspace = types.SimpleNamespace(
        earlier_trials=lambda: types.SimpleNamespace(trials={}),
        restore_point=lambda _: checkpoint_settings and types.SimpleNamespace(record=record),
    )
    return old_meanings.applied(plan, workspace)


def test_old_defaults_yield_to_the_script():
    a3c = revised("A3C", {"lr": 0.5})
    assert (a3c.option("lr"), a3c.option("grad_clip"), a3c.option("clip_actions")) == (
        0.5,
        40,
        True,
    )
    assert revised("APEX").option("num_steps_sampled_before_learning_starts") == 50_000
    assert revised("DQN").option("final_epsilon") == 0.02
    assert revised("DQN", {"epsilon": 0.1}).option("final_epsilon") is None
    assert "[as in 2019]" in revised("PPO").describe()


@pytest.mark.parametrize(
    ("run", "steps", "seconds"),
    [
        *[(run, 1000, None) for run in ("DDPG", "TD3", "DQN")],
        *[(run, 25_000, None) for run in ("APEX", "APEX_DDPG")],
        *[(run, 0, 10) for run in ("APPO", "IMPALA")],
        *[(run, 0, None) for run in ("PPO", "PG")],
        ("SAC", 100, None),
        ("A2C", 1000, 10),
        ("A3C", 1000, 5),
    ],
)
def test_an_iteration_is_as_long_as_it_was(run, steps, seconds):
    assert iteration_of(revised(run)) == (steps, seconds)


def iteration_of(plan):
    return plan.option("min_sample_timesteps_per_iteration"), plan.option(
        "min_time_s_per_iteration"
    )


def test_the_script_or_a_stored_job_keeps_its_own_iterations():
    assert iteration_of(revised("A2C", {"timesteps_per_iteration": 50})) == (50, None)
    stored = {"rl.launcher.old_meanings": True}
    assert iteration_of(revised("DDPG", checkpoint_settings=stored)) == (100, None)
    stored = revised("DDPG").flat_json()
    assert iteration_of(revised("DDPG", checkpoint_settings=stored)) == (1000, None)


def test_a_stored_job_keeps_the_meanings_that_it_began_with():
    first = revised("PPO")
    assert revised("PPO", checkpoint_settings=first.flat_json()).flat_json() == first.flat_json()
    released = {"rl.training.run": "PPO"}
    assert revised("PPO", checkpoint_settings=released).option("vf_clip_by") is None
    assert revised("PPO", None, {"old_meanings": True}, released).option("vf_clip_by") == "change"
    assert revised("PPO", None, {"old_meanings": False}).option("vf_clip_by") is None
