"""With Gymnasium's stateless wrappers in `env_wrappers`, a model plays the raw env."""

import copy
import functools
import json

import gymnasium
import jobs
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from shop_envs import Shelf, vector_of
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.envs.wrappers import from_setting
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app

PRICES = Box(np.float32([0, -5]), np.float32([100, 20]))
IMAGE = Box(0, 255, (8, 10, 3), np.uint8)
UNSORTED = Dict(
    [
        ("z", PRICES),
        ("day", Discrete(3, start=1)),
        ("more", Tuple([MultiDiscrete([2, 3]), MultiBinary(2), Box(0, 9, (2, 2), np.int32)])),
    ]
)
RESCALE = {"RescaleAction": {"min_action": -1.0, "max_action": [1.0, 3.0]}}
TO_ONE = {"RescaleObservation": {"min_obs": -1.0, "max_obs": 1.0}}
BOTH = [TO_ONE, RESCALE]


class Noise(gymnasium.Env):
    """Its reward tells every action that it gets."""

    action_space = PRICES

    def __init__(self, space=PRICES):
        self.observation_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert np.all((PRICES.low - 1e-4 <= action) & (action <= PRICES.high + 1e-4))
        self.steps += 1
        reward = float(action[0] + 3 * action[1])
        return self.observation_space.sample(), reward, self.steps == 3, False, {}


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Effort(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - float(np.abs(action).sum()), *rest


def wrapped(env, named):
    for wrapper in from_setting(named):
        env = wrapper.around(env)
    return env


def manifest_of(model):
    return json.loads((model / "manifest.json").read_text())


CASES = {
    "rescaled": (PRICES, [*BOTH, "ClipAction", {"TimeLimit": {"max_episode_steps": 2}}], {}),
    "squashed": (PRICES, [RESCALE, Halved], {"run": "SAC"}),
    "flat": (UNSORTED, ["FlattenObservation", "NormalizeObservation"], {}),
    "filtered": (UNSORTED, [{"FilterObservation": {"filter_keys": ["z", "day"]}}], {}),
    "bins": (
        PRICES,
        [
            {"DiscretizeObservation": {"bins": [3, 4]}},
            RESCALE,
            {"DiscretizeAction": {"bins": [5, 2]}},
        ],
        {"run": "DQN"},
    ),
    "several bins": (
        PRICES,
        [
            {f"Discretize{side}": {"bins": 3, "multidiscrete": True}}
            for side in ("Observation", "Action")
        ],
        {},
    ),
    "grey": (IMAGE, ["GrayscaleObservation"], {"preprocess": [{"frame_stack": 2}]}),
    "floats": (
        IMAGE,
        [
            {"DtypeObservation": {"dtype": "float32"}},
            TO_ONE,
            {"ReshapeObservation": {"shape": [240]}},
        ],
        {},
    ),
    "time stamps": (Box(1.7e9, 1.7e9 + 100, (2,), np.float64), [TO_ONE], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_model_acts_in_the_raw_env_as_its_network_does_in_the_wrapped_one(bench, case):
    space, named, config = CASES[case]
    make = functools.partial(Noise, space)
    trainer = bench.randomised(lambda: make(), env_wrappers=named, **config)
    model = bench.publish(trainer)
    assert manifest_of(model)["format_version"] == 3
    assert not manifest_of(model)["warnings"][1:]  # It is untrained.
    # The same weights, with the wrappers where the graph cannot take them.
    outside = bench.publish(bench.randomised(lambda: wrapped(make(), named), **config))
    own = [entry for entry in named if entry is Halved or "TimeLimit" in str(entry)]
    # From a Discrete space, `evaluate` draws in another way.
    for sample in {False, case != "bins"}:
        play = functools.partial(evaluate, episodes=5, seed=0, sample=sample)
        expected = play(outside, env=lambda: wrapped(make(), named)).rewards
        assert len(set(expected)) > 1 or not sample
        for env in (lambda: wrapped(make(), own), lambda: wrapped(make(), named)):
            assert play(model, env=env).rewards == pytest.approx(expected, rel=1e-4, abs=1e-3)


def test_the_server_the_recording_and_a_rule_have_the_raw_envs_units(bench, tmp_path):
    model = bench.publish(bench.randomised(Noise, env_wrappers=BOTH))
    played = evaluate(model, env=Noise, record=tmp_path / "log", baseline=lambda seen: seen)
    assert min(played.baseline.rewards) > 3
    log = pyarrow.parquet.read_table(tmp_path / "log").to_pydict()
    client = TestClient(make_app(load_model(model), 1, 1))
    answers = client.post("/invocations", json={"instances": log["observations"]}).json()
    served = np.array([own["actions"] for own in answers["predictions"]])
    assert served == pytest.approx(np.array(log["actions"]), abs=1e-4)
    assert served @ [1, 3] == pytest.approx(np.array(log["reward"]), abs=1e-3)
    with pytest.raises(UserError, match="has RescaleAction, which is not applied to logged data"):
        bench.spec(Noise, "BC", env_wrappers=BOTH, logged_data=str(tmp_path / "log"))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["flat", "bins"])
def test_the_saved_model_holds_them_too(bench, case):
    space, named, config = CASES[case]
    trainer = bench.randomised(
        lambda: Noise(space), env_wrappers=named, launcher={"saved_model": True}, **config
    )
    assert (bench.publish(trainer, saved_model=True) / "1/saved_model.pb").exists()


def test_a_vector_envs_wrappers_are_held(bench):
    named = [TO_ONE, "ClipAction"]
    model = bench.publish(bench.trained(lambda: vector_of(Noise), env_wrappers=named))
    assert manifest_of(model)["warnings"] == []
    assert load_policy(model).act([50, 0]) in PRICES
    assert evaluate(model, env=lambda: vector_of(Noise), episodes=2).lengths == [3, 3]


def test_rollout_workers_play_the_wrapped_env(run):
    trainer = run.trainer(Noise, env_wrappers=BOTH)
    run.worker(Noise)
    trainer.iterate()
    assert run.end() == [0]
    assert trainer.row["episode_reward_mean"] > 100  # Actions of -1 to 3 would earn at most 30.
    assert load_policy(run.bench.publish(trainer)).act([50, 0]) in PRICES


def test_a_mask_that_is_given_apart_passes_the_wrappers(bench):
    make = functools.partial(Shelf, "info_dict")
    model = bench.publish(bench.randomised(lambda: make(), env_wrappers=["FlattenObservation"]))
    assert load_policy(model).act({"seen": [1, 1]}, action_mask=[0, 0, 1, 0]) == 2
    assert evaluate(model, env=lambda: make(), sample=True).rewards == [1] * 10


def test_those_below_a_wrapper_that_may_read_their_values_stay_outside(bench):
    model = bench.publish(bench.randomised(Noise, env_wrappers=[RESCALE, Effort, TO_ONE]))
    with pytest.raises(UserError, match=r"wrapper\(s\) RescaleAction\. It does not hold"):
        load_policy(model)
    assert load_policy(model, wrappers_applied=True).act([50, 0]) in Box(-1, 3, (2,))


def test_validation_holds_the_graph_to_the_real_wrappers(bench, monkeypatch):
    for name in ("RescaleObservation", "RescaleAction"):
        with monkeypatch.context() as patch:
            method = name.removeprefix("Rescale").lower()
            patch.setattr(
                getattr(wrappers, name), method, lambda own, x: own.func(np.tanh(x)), False
            )
            with pytest.raises(UserError, match="could not be served as it is trained"):
                bench.spec(Noise, env_wrappers=BOTH)


def test_a_checkpoint_goes_on_with_the_wrappers_that_its_graph_held(bench):
    stamps = Dict(time=Box(1.7e9, 1.7e9 + 100, (1,), np.float64))
    named = ["FlattenObservation", RESCALE]
    first = bench.randomised(lambda: Noise(stamps), env_wrappers=named)
    second = bench.trainer(lambda: Noise(stamps), env_wrappers=named, restore=first.save())
    seen = {"time": [1.7e9 + 50.5]}
    before, after = (load_policy(bench.publish(own)).act(seen) for own in (first, second))
    assert before == pytest.approx(after)


def test_a_checkpoint_from_under_wrappers_is_published_as_it_was_until_it_trains_on(bench):
    checkpoint = bench.trained(lambda: wrapped(Noise(), BOTH)).save()
    trainer = bench.trainer(Noise, env_wrappers=BOTH, restore=checkpoint)
    manifest = manifest_of(bench.publish(trainer))
    assert manifest["policies"]["default_policy"]["action_space"]["high"] == [1, 3]
    trainer.iterate()
    manifest = manifest_of(bench.publish(trainer))
    assert manifest["policies"]["default_policy"]["action_space"]["high"] == [100, 20]


def test_a_lazily_loaded_wrapper_is_found(bench, monkeypatch):
    monkeypatch.delattr(wrappers, "TimeLimit")
    lazy = {"TimeLimit": wrappers.common.TimeLimit}
    monkeypatch.setattr(wrappers, "__getattr__", lazy.get)
    named = [{"TimeLimit": {"max_episode_steps": 2}}]
    assert bench.trained(Noise, env_wrappers=named).row["episode_len_mean"] == 2


def test_stored_models_keep_their_meaning_and_can_be_compared():
    """Both have the same weights. The older one's wrappers are outside its graph."""
    older, newer = jobs.FIXTURES / "wrappers_outside", jobs.FIXTURES / "format_3/model"
    assert load_policy(older).act([0.6, 0.8, 0.25]) == pytest.approx([0.2940328], rel=1e-5)
    assert load_policy(newer).act([0.6, 0.8, 2]) == pytest.approx([2 * 0.2940328], rel=1e-5)
    played = evaluate(newer, baseline=older, episodes=2, seed=0, horizon=10)
    assert played.baseline.rewards == pytest.approx(played.rewards)
    assert evaluate(older, episodes=2, seed=0, horizon=10).rewards == pytest.approx(played.rewards)
    with pytest.raises(UserError, match="Swap the model and the baseline"):
        evaluate(older, baseline=newer)


def test_a_wrapper_may_be_both_in_the_graph_and_outside(bench):
    named = ["FlattenObservation", {"FrameStackObservation": {"stack_size": 2}}]
    model = bench.publish(bench.trained(Noise, env_wrappers=[*named, "FlattenObservation"]))
    assert evaluate(model, env=Noise, episodes=1).lengths == [3]
