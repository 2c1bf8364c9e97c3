"""`preprocess` is part of the graph, so a client sends what the env shows."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shop_envs import QUICK, Both, Drift, Market, vector_of
from starlette.testclient import TestClient
from test_masks import ASYNC, LSTM

from sagemaker_rl import load_policy
from sagemaker_rl.config import value_types
from sagemaker_rl.envs.creators import EnvCreator, find_creator
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.envs.preprocess import Preprocessor, Steps
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.serving.app import make_app

STEPS = ["grey", {"resize": [8, 8]}, "scale", {"frame_stack": 2}]
SMALL_CNN = {"conv_filters": [[4, 4, 4]], "head_fcnet_hiddens": [16]}


def box(shape, dtype="uint8", low=0, high=255):
    return Leaf("box", dtype, np.full(shape, float(low)), np.full(shape, float(high)))


def applied(steps, leaf, value):
    return Preprocessor(steps, leaf).apply([np.asarray(value)[np.newaxis]], None)[0][0]


@given(st.integers(1, 5), st.integers(1, 5), st.integers(0, 99), st.booleans())
def test_grey_and_resize_agree_with_pillow(down, across, seed, channels_first):
    frame = np.random.default_rng(seed).integers(256, size=(8 * down, 9 * across, 3), dtype="u1")
    expected = Image.fromarray(frame).convert("L").resize((9, 8), Image.Resampling.BOX)
    frame = frame.transpose(2, 0, 1) if channels_first else frame
    ours = applied(Steps(grey=True, resize=[8, 9]), box(frame.shape), frame)
    assert (ours.dtype, ours.shape) == (np.uint8, (8, 9, 1))
    assert np.abs(ours[..., 0] - np.asarray(expected, int)).max() <= 2


def test_a_pixel_counts_by_its_share_of_the_new_one():
    image = np.repeat(np.float32([[[0], [3], [9]]]), 8, axis=0)
    ours = applied(Steps(resize=[1, 2]), box(image.shape, "float32"), image)
    assert ours.ravel() == pytest.approx([1, 7])


def test_scale_stretches_the_bounds_and_leaves_bytes_to_our_own_networks():
    assert applied(Steps(scale=True), box((2,), "int64", -10, 30), [-10, 0]).tolist() == [0, 0.25]
    image = np.full((8, 8, 1), 51, np.uint8)
    assert applied(Steps(scale=True), box(image.shape), image).max() == 51
    assert applied(
        Steps(scale=True, scales_bytes=True), box(image.shape), image
    ).max() == np.float32(0.2)


class Clock(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 9, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 1
        return np.float32([1]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 0, bool(action), False, {}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_each_copy_of_a_vector_env_has_its_own_stack(mode):
    preparation = Preparation(preprocess=Steps(frame_stack=3))
    creator = EnvCreator("", lambda _: vector_of(Clock, mode, 2), True, preparation=preparation)
    vector = creator.make_adapter({})
    vector.reset_all(0)
    assert vector.step_all([np.array([1, 0])]).observations[0].tolist() == [[0, 1, 2]] * 2
    vector.step_all([np.array([0, 0])])
    restarted = [0, 0, 1] if mode == "NextStep" else [0, 1, 2]
    assert vector.observations[0].tolist() == [restarted, [1, 2, 3]]


def test_a_policy_learns_from_raw_frames_and_is_served_on_them(bench):
    config = QUICK | {"train_batch_size": 400, "model": SMALL_CNN, "evaluation_interval": 4}
    trainer = bench.trained(Drift, iterations=4, preprocess=STEPS, **config)
    model = bench.publish(trainer)
    assert trainer.row["evaluation_return_mean"] == 1
    assert evaluate(model, env=Drift, episodes=20).rewards == [1] * 20
    client = TestClient(make_app(load_model(model), 1, 1))
    policy = load_policy(model)
    env = Drift()
    for seed in range(4):
        frames = [env.reset(seed=seed)[0], env.step(0)[0]]
        policy.reset()
        answer = {}
        for frame in frames:
            instance = {"observations": frame.tolist(), "state": answer.get("state")}
            (answer,) = client.post("/invocations", json=[instance]).json()["predictions"]
            action = policy.act(frame)
        assert action == answer["actions"] == env.side


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("make", "run", "config"),
    [
        (Drift, "DQN", {"model": SMALL_CNN}),
        (Drift, "PPO", {"model": SMALL_CNN | LSTM, "observation_filter": "MeanStdFilter"}),
        slow(Drift, "SAC", {"model": SMALL_CNN, "launcher": {"fast": False}}),
        slow(Drift, "PPO", {"model": SMALL_CNN, **ASYNC}),
        slow(lambda: Both(Drift), "PPO", {"model": SMALL_CNN}),
        (Market, "PPO", {"preprocess": {"frame_stack": 3, "scale": True}}),
    ],
)
def test_the_graph_plays_as_training_did(bench, make, run, config):
    """Publishing compares the two on each observation, and this on whole episodes."""
    trainer = bench.trained(lambda: make(), run, **{"preprocess": STEPS, **config})
    assert len(evaluate(bench.publish(trainer), env=lambda: make(), episodes=2).rewards) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "config"),
    [(Drift, {"preprocess": STEPS}), (lambda: Market(1.7e9, 10, "float64"), {})],
)
def test_the_saved_model_takes_raw_observations_too(bench, make, config):
    trainer = bench.randomised(make, launcher={"saved_model": True}, **config)
    assert (bench.publish(trainer, saved_model=True) / "1/saved_model.pb").exists()


@given(st.permutations(STEPS), st.booleans())
def test_the_steps_may_come_in_any_order_or_as_a_dictionary(steps, as_dictionary):
    if as_dictionary:
        pairs = [(own, True) if isinstance(own, str) else own.copy().popitem() for own in steps]
        steps = dict(pairs)
    assert value_types.preprocess(steps) == STEPS


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["gry"], "Did you mean 'grey'"),
        (["resize"], r"`resize` takes \[height, width\]"),
        ([{"resize": [1, 2, 3]}], r"`resize` takes \[height, width\]"),
        ([{"frame_stack": 0}], "`frame_stack` takes a whole number from 1"),
        (["gray"], r"needs an image, and the observation is box\[1\]"),
    ],
)
def test_mistakes_in_preprocess_are_explained(bench, steps, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Market, preprocess=steps)


@pytest.mark.slow
def test_atari_needs_no_import_and_scores_whole_games_with_its_own_rewards(bench):
    """Each of the first aliens is worth 5 points or more, and a game has three lives."""
    config = {"train_batch_size": 900, "minibatch_size": 900, "num_epochs": 1, "lr": 0}
    config["num_envs_per_worker"] = 1
    trainer = bench.trained("ALE/SpaceInvaders-v5", model={"conv_filters": [[4, 8, 8]]}, **config)
    design = trainer.spec.algorithm_spec.policies["default_policy"]
    assert trainer.spec.plan.option("clip_rewards") is True
    assert (design.served_space.shape, design.encoding.space.shape) == ((210, 160, 3), (84, 84, 4))
    assert trainer.row["episode_reward_min"] % 5 == 0 < trainer.row["episode_reward_min"]
    played = evaluate(bench.publish(trainer), episodes=1, seed=0, sample=True, info=["lives"])
    assert 250 < played.lengths[0] < 1500
    assert played.info["lives"]["last"] == 0


@pytest.mark.parametrize(
    ("given_id", "now"),
    [
        ("Hopper-v5", "Hopper-v5"),
        ("Hopper-v2", "Hopper-v5"),
        ("PongDeterministic-v4", "PongNoFrameskip-v4"),
    ],
)
def test_the_ids_of_the_extras_are_known(given_id, now):
    creator = find_creator(given_id)
    assert not creator.custom
    assert creator.make({}).spec.id == now
