"""A model scores on the bare env what training reported, or says which wrappers it expects."""

import functools
import json

import gym
import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from ray.rllib.env.multi_agent_env import make_multi_agent
from shop_envs import QUICK, Market, vector_of
from typer.testing import CliRunner

from sagemaker_rl import load_policy
from sagemaker_rl.cli.main import app
from sagemaker_rl.compat.four_value_env import FourValueEnv
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate


def as_in_cleanrl(env):
    env = NormalizeObservation(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.TransformObservation(env, lambda seen: np.clip(seen, -10, 10), None)
    return wrappers.TransformReward(NormalizeReward(env), lambda own: np.clip(own, -10, 10))


class Backwards(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)


class Counting(gymnasium.Wrapper):
    def step(self, action):
        observation, *rest, info = self.env.step(action)
        return observation.copy(), *rest, info | {"count": 1}


class InThousands(gymnasium.Wrapper):
    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return observation / 1000, info


DOLLARS = functools.partial(Market, pay=500)
NORMALISED = {
    "outermost": lambda: NormalizeObservation(DOLLARS()),
    "cleanrl": lambda: as_in_cleanrl(DOLLARS()),
    "below others": lambda: Counting(wrappers.TimeLimit(NormalizeObservation(DOLLARS()), 5)),
    "old gym": lambda: gym.wrappers.NormalizeObservation(FourValueEnv(DOLLARS())),
    "each copy": lambda: vector_of(lambda: as_in_cleanrl(DOLLARS())),
    "the vector": lambda: wrappers.vector.NormalizeReward(
        wrappers.vector.NormalizeObservation(vector_of(DOLLARS))
    ),
}


def manifest_of(model):
    return json.loads((model / "manifest.json").read_text())


@pytest.mark.parametrize(
    ("stack", "config"),
    [
        *((name, {}) for name in NORMALISED),
        ("cleanrl", {"launcher": {"fast": False}, "observation_filter": "NoFilter"}),
        ("cleanrl", {"gym_env_vectorize_mode": "async", "num_envs_per_worker": 2}),
    ],
)
def test_normalising_moves_into_the_model_and_scores_stay_the_envs_own(bench, stack, config):
    make = NORMALISED[stack]
    evaluated = {"evaluation_interval": 2, "evaluation_duration": 4}
    trainer = bench.trained(make, iterations=2, **QUICK, **evaluated, **config)
    model = bench.publish(trainer)
    assert trainer.row["episode_reward_max"] == trainer.row["evaluation_return_mean"] == 500
    assert evaluate(model, env=DOLLARS).rewards == evaluate(model, env=make).rewards == [500] * 10
    assert "expected_wrappers" not in manifest_of(model)["env_setup"]


def test_normalisers_inside_the_copies_of_a_multi_agent_env_move_too(bench):
    make = make_multi_agent(lambda _: NormalizeObservation(Market()))
    trainer = bench.trained(lambda: make({"num_agents": 2}), iterations=2, **QUICK)
    policy = load_policy(bench.publish(trainer))
    assert [policy.act([960]), policy.act([1040])] == [1, 0]


@pytest.mark.usefixtures("on_both_paths")
def test_the_learner_still_gets_scaled_rewards(bench):
    config = {"vf_clip_param": 1e9, **QUICK}
    losses = [
        bench.trained(make, iterations=2, **config).row["vf_loss"]
        for make in (lambda: NormalizeReward(DOLLARS(level=0)), lambda: DOLLARS(level=0))
    ]
    assert losses[0] < 100 < 10_000 < losses[1]


def test_a_stack_of_frames_above_the_normaliser_stays_and_is_announced(bench):
    def stacked(env):
        return wrappers.FlattenObservation(wrappers.FrameStackObservation(env, 2))

    trainer = bench.trained(lambda: stacked(NormalizeObservation(Market())), iterations=2, **QUICK)
    model = bench.publish(trainer)
    assert evaluate(model, env=lambda: stacked(Market())).rewards == [1] * 10
    names = ["FrameStackObservation", "FlattenObservation"]
    assert manifest_of(model)["env_setup"]["expected_wrappers"] == names
    with pytest.raises(UserError, match="has shape"):  # So there is nothing to confirm.
        load_policy(model).act([1000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: InThousands(NormalizeObservation(Market())), "InThousands changes the values"),
        (
            lambda: wrappers.TransformObservation(NormalizeObservation(Market()), np.cos, None),
            "TransformObservation changes the values",
        ),
        (
            lambda: gymnasium.vector.AsyncVectorEnv([lambda: NormalizeObservation(Market())]),
            "set `gym_env_vectorize_mode` to async",
        ),
    ],
)
def test_statistics_that_cannot_move_are_refused(bench, make, message):
    with pytest.raises(UserError, match=message):
        bench.spec(make)


def test_wrappers_that_change_things_are_named_and_their_absence_is_refused(bench):
    trainer = bench.trained(lambda: Counting(Backwards(InThousands(Market()))))
    model = bench.publish(trainer)
    (warning,) = manifest_of(model)["warnings"]
    assert "wrapper(s) InThousands, Backwards. It does not hold" in warning
    assert warning in trainer.spec.plan.notices
    with pytest.raises(UserError, match=r"had the wrapper\(s\) InThousands, which"):
        evaluate(model, env=lambda: Backwards(Market()))
    assert evaluate(model, env=lambda: Backwards(Market()), wrappers_applied=True).rewards
    with pytest.raises(UserError, match=r"Without InThousands it would.*wrappers_applied=True"):
        load_policy(model)
    assert load_policy(model, wrappers_applied=True).act([1.0]) in (0, 1)
    refusal = CliRunner().invoke(app, ["serve", str(model)]).exception
    assert "--wrappers-applied" in str(refusal)


def test_env_wrappers_of_gymnasium_are_stored_and_applied_again(bench):
    named = ["NormalizeObservation", {"TimeLimit": {"max_episode_steps": 3}}]
    named.append((wrappers.FrameStackObservation, {"stack_size": 2}))
    trainer = bench.trained("CartPole-v1", env_wrappers=named)
    model = bench.publish(trainer)
    assert trainer.row["episode_len_mean"] == 3
    assert trainer.spec.plan.option("observation_filter") == "MeanStdFilter"
    assert evaluate(model, episodes=2).lengths == [3, 3]
    stacked = wrappers.FrameStackObservation(gymnasium.make("CartPole-v1"), 2)
    assert evaluate(model, env=lambda: stacked, episodes=1).lengths == [3]


SCRIPT = """
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        config = {"env_wrappers": [{"gymnasium.wrappers:TransformReward": {"func": abs}}]}
        return {"training": {"env": "MountainCar-v0", "run": "PPO", "config": config}}
"""


def test_a_wrapper_that_is_code_comes_from_the_script_and_never_from_the_model(bench, tmp_path):
    named = [{wrappers.TransformReward: {"func": abs}}]
    model = bench.publish(bench.trained("MountainCar-v0", env_wrappers=named, horizon=4))
    with pytest.raises(UserError, match="has TransformReward, which the model cannot store"):
        evaluate(model)
    (tmp_path / "train.py").write_text(SCRIPT)
    assert evaluate(model, script=tmp_path / "train.py", episodes=1).rewards == [4]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (["ClipActions"], "Did you mean 'ClipAction'"),
        (["shop_envs:Markt"], "Did you mean 'Market'"),
        (["TimeLimit"], "TimeLimit in `env_wrappers` cannot wrap.*max_episode_steps"),
        ([3], "must be a list of wrappers"),
    ],
)
def test_mistakes_in_env_wrappers_are_explained(bench, named, message):
    with pytest.raises(UserError, match=message):
        bench.spec("CartPole-v1", env_wrappers=named)


def test_a_checkpoint_from_under_a_normaliser_is_refused(bench):
    """As those of the first release do."""
    checkpoint = bench.trained(Market).save()
    with pytest.raises(UserError, match=r"NormalizeObservation.*Train afresh"):
        bench.spec(NORMALISED["outermost"], restore=checkpoint)
