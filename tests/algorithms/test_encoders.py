"""`model.encoder`: what it is given, the mode that it runs in, and how a wrong one is refused."""

import gymnasium
import numpy as np
import pytest
import torch
from bench import collect, learner_of, policy_learner_of
from known_envs import Cue
from logged_toys import record_aiming, write_detour
from toy_encoders import Careless, Normed, WithModes
from toy_envs import OBSERVATION_SPACES, Spaces

import sagemaker_rl
from sagemaker_rl.algorithms.engine.modes import Modes
from sagemaker_rl.algorithms.networks.user_encoder import EncoderSpec
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Style
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces

PICTURE_AND_MORE = gymnasium.spaces.Dict(
    a_picture=gymnasium.spaces.Box(0, 255, (3, 9, 9), np.uint8),
    action_mask=gymnasium.spaces.MultiBinary(5),
    gear=gymnasium.spaces.Discrete(3),
    speed=gymnasium.spaces.Box(-9, 9, (2, 2)),
)


@pytest.mark.parametrize("space", [*OBSERVATION_SPACES.values(), PICTURE_AND_MORE], ids=str)
def test_it_gets_floats_in_the_envs_own_shapes_without_the_mask(space):
    agent = AgentSpaces.from_gym(space, gymnasium.spaces.Discrete(5))
    encoding = ObservationEncoding(agent, Style.DEFAULT, has_encoder=True)
    space.seed(0)
    raw = space.sample()
    encoded = encoding.encode(spaces.read(agent.observation, raw))
    spec = EncoderSpec(Normed, {}, encoding)
    given = spec.inputs(torch.from_numpy(np.stack([encoded])))

    def check(own, value, got, declared):
        if isinstance(own, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
            keys = (
                [key for key in own if key != "action_mask"]
                if isinstance(value, dict)
                else range(len(own))
            )
            assert len(got) == len(keys)
            for key in keys:
                check(own[key], value[key], got[key], declared[key])
            return
        expected = np.float32(gymnasium.spaces.flatten(own, value))
        if isinstance(own, gymnasium.spaces.Box):
            expected = expected.reshape(own.shape or 1) / (255 if own.dtype == np.uint8 else 1)
        np.testing.assert_allclose(got[0].numpy(), expected, rtol=1e-6, strict=True)
        assert declared.contains(got[0].numpy())

    check(space, raw, given, spec.space)


def test_an_image_in_a_dict_stays_bytes_and_gets_convolutions(bench):
    trainer = bench.trainer(Cue, env_config={"image": True})
    batch = collect(trainer.algorithm.env_runner)
    assert (batch.observations.dtype, batch.observations.shape[1]) == (np.uint8, 8 * 8 + 2 * 4)
    assert any(
        isinstance(layer, torch.nn.Conv2d)
        for layer in learner_of(trainer).module["default_policy"].modules()
    )


class Spy(WithModes):
    calls = set()

    def forward(self, observation):
        Spy.calls.add((self.training, torch.is_grad_enabled()))
        return super().forward(observation)


@pytest.mark.parametrize("run", ["PPO", "A2C", "ACER", "DQN", "NEC"])
def test_it_is_in_training_mode_only_for_the_gradient(bench, run):
    trainer = bench.trainer(Cue, run, model={"encoder": Spy})
    Spy.calls.clear()
    trainer.iterate()
    trainer.iterate()
    assert Spy.calls - {(False, True)} == {(True, True), (False, False)}
    acting = trainer.algorithm.env_runner.module.state_dict()
    learned = policy_learner_of(trainer).module.state_dict()
    means = [name for name in acting if name.endswith("running_mean")]
    assert means
    assert all(learned[name].any() and torch.equal(acting[name], learned[name]) for name in means)


def test_a_target_network_follows_the_running_statistics(bench):
    trainer = bench.trained(Cue, "DQN", model={"encoder": WithModes}, target_network_update_freq=1)
    main, target = policy_learner_of(trainer).module.get_target_network_pairs()[0]
    torch.testing.assert_close(target.net.norm.running_var, main.net.norm.running_var)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["BC", "MARWIL", "BCQ", "CQL"])
def test_it_learns_from_logged_data(bench, tmp_path, run):
    if run == "CQL":
        data = record_aiming(tmp_path / "data", spread=0.1)
        config = {"timesteps_per_iteration": 10_000, "train_batch_size": 64, "actor_lr": 0.01}
        model = {"critic_hiddens": [8]}
    else:
        data = write_detour(tmp_path / "data.csv", episodes=500)
        config = {"timesteps_per_iteration": 30_000, "train_batch_size": 128, "lr": 0.01}
        model = {}
    trainer = bench.trained(
        None, run, logged_data=str(data), model={"encoder": Normed, **model}, **config
    )
    policy = sagemaker_rl.load_policy(bench.publish(trainer))
    if run == "CQL":
        assert policy.act([0.5]) == pytest.approx([1.5], abs=0.3)
    elif run == "BCQ":
        assert [policy.act([0.0]), policy.act([1.0])] == [1, 1]
    else:
        assert policy.act([1.0]) == (0 if run == "BC" else 1)


def test_its_own_way_to_switch_modes_is_followed():
    class Frozen(WithModes):
        def train(self, mode=True):
            super().train(mode)
            self.norm.eval()
            return self

    for encoder, learns_statistics in ((WithModes(None), True), (Frozen(None), False)):
        with Modes(encoder, targets=[]).training():
            assert (encoder.dropout.training, encoder.norm.training) == (True, learns_statistics)
        assert not any(part.training for part in encoder.modules())


def test_bfloat16_changes_the_gradient_a_little_and_the_published_model_stays_float32(bench):
    gradients = []
    for bfloat16 in (False, True):
        model = {"encoder": Normed, "bfloat16": bfloat16}
        trainer = bench.trained(Cue, model=model, num_epochs=1, minibatch_size=120)
        gradients.append(policy_learner_of(trainer).optimizers[0].gradient)
    assert 0 < torch.dist(*gradients) < 0.05 * gradients[0].norm()
    bench.publish(trainer)


@pytest.mark.parametrize("run", ["APPO", "IMPALA"])
def test_rllibs_own_path_takes_it_by_name(bench, run):
    model = {"encoder": "toy_encoders:Normed", "fcnet_hiddens": [3]}
    trainer = bench.trained(Spaces, run, model=model, env_config={"observations": "masked"})
    assert any(
        isinstance(part, Normed) for part in learner_of(trainer).module["default_policy"].modules()
    )
    assert "`encoder` takes its place" in "".join(trainer.spec.plan.notices)
    bench.publish(trainer)


def encoder_that(forward):
    return type("Mine", (Normed,), {"forward": forward})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            {"encoder": encoder_that(lambda self, x: x[:, None])},
            r"Mine \(at .*test_encoders.py:\d+\) returns .* \[3, 1, 2\]",
        ),
        (
            {"encoder": encoder_that(lambda self, x: x.mean(0, keepdim=True))},
            r"\[1, 2\] for a batch of 3",
        ),
        ({"encoder": encoder_that(lambda self, x: (x, x))}, "returns a tuple"),
        ({"encoder": encoder_that(lambda self, x: x.double())}, "returns torch.float64"),
        ({"encoder": encoder_that(lambda self, x: x @ x)}, r"RuntimeError: .*test_encoders.py:\d+"),
        (
            {"encoder": encoder_that(lambda self, x: torch.lgamma(x))},
            r"exported.*Mine \(at .*test_encoders.py",
        ),
        (
            {"encoder": encoder_that(lambda self, x: x - x.mean(0))},
            r"served.*Mine \(at .*test_encoders.py",
        ),
        (
            {"encoder": Normed, "encoder_config": {"widht": 3}},
            "unexpected keyword argument 'widht'",
        ),
        ({"encoder": Normed(gymnasium.spaces.Discrete(2))}, "Give the class itself"),
        ({"encoder": "toy_encoders:Nomred"}, "Cannot load the encoder 'toy_encoders:Nomred'"),
        ({"encoder": dict}, "must be a subclass of torch.nn.Module"),
        ({"encoder": Careless, "encoder_config": {"mistake": "list"}}, "torch.nn.ModuleList"),
        ({"encoder": Careless, "encoder_config": {"mistake": "dropout"}}, "self.training"),
        ({"encoder": Careless, "encoder_config": {"mistake": "mask"}}, "We apply the mask"),
    ],
)
def test_a_wrong_one_is_refused_before_training(bench, model, message):
    with pytest.raises(UserError, match=f"(?s){message}"):
        bench.spec(Cue, model=model, env_config={"delay": 1})
