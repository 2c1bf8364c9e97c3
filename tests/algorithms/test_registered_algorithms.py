"""`register_algorithm`."""

from dataclasses import dataclass

import pytest
from bench import SMALL, policy_learner_of
from known_envs import Cue, Cues
from toy_encoders import Normed

import sagemaker_rl
from sagemaker_rl.algorithm_api import Algorithm
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate


@dataclass(frozen=True)
class Settings:
    penalty: float = 0.1
    lr: float = 0.01

    def __post_init__(self):
        if self.penalty < 0:
            raise ValueError("`penalty` must not be negative.")


def penalised_gradient(batch, settings):
    ratio = (batch.log_probabilities - batch.old_log_probabilities).exp()
    value_loss = (batch.values - batch.value_targets).square()
    return -ratio * batch.advantages + settings.penalty * batch.kl + value_loss


def q_learning(batch, settings):
    best = batch.next_q_values.argmax(dim=1, keepdim=True)
    target = batch.rewards + batch.discounts * batch.target_q_values.gather(1, best)[:, 0]
    return (batch.q_values.gather(1, batch.actions[:, None])[:, 0] - target).square()


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr("sagemaker_rl.algorithms.rllib.algorithm_settings._registered", {})
    sagemaker_rl.register_algorithm(
        Algorithm("Mine", "policy_and_value", penalised_gradient, Settings)
    )
    sagemaker_rl.register_algorithm(Algorithm("MyQ", "q_values", q_learning))


@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("Mine", SMALL["PPO"]),
        ("myq", SMALL["DQN"] | {"epsilon": 0.3, "target_network_update_freq": 10}),
    ],
)
@pytest.mark.slow
def test_it_learns_with_memory_agents_a_mask_and_an_encoder_and_resumes(bench, run, config):
    model = {"encoder": Normed, "use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 4}
    config = {**config, "model": model, "env_config": {"delay": 1, "masked": True}}
    trainer = bench.trained(Cues, run, iterations=8, folder=bench.folder, **config)
    model = bench.publish(trainer)
    assert evaluate(model, env=Cues, episodes=20, seed=0).to_json()["mean_reward"] == 2
    assert bench.trained(Cues, run, folder=bench.folder, **config).row["training_iteration"] == 9


def test_its_settings_are_set_typed_and_checked_like_any_other(bench):
    trainer = bench.trainer(Cue, "Mine", penalty="0.5", clip_param=0.1)
    assert policy_learner_of(trainer).config.users_settings() == Settings(penalty=0.5)
    assert "Dropped 'rl.training.config.clip_param'" in "".join(trainer.spec.plan.notices)
    with pytest.raises(UserError, match="must not be negative"):
        bench.spec(Cue, "Mine", penalty=-1)
    with pytest.raises(UserError, match="Did you mean 'penalty'"):
        bench.spec(Cue, "Mine", penalti=1)


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (
            lambda batch, _: batch.entropy.mean(),
            r"test_registered_algorithms.py:\d+.* Do not take the mean",
        ),
        (lambda batch, _: batch.advantages, "does not depend on the network"),
    ],
)
def test_a_wrong_loss_is_named(bench, loss, message):
    sagemaker_rl.register_algorithm(Algorithm("Wrong", "policy_and_value", loss))
    with pytest.raises(UserError, match=message):
        bench.spec(Cue, "Wrong")


def test_a_loss_that_a_mask_would_spoil_is_refused_only_with_one(bench):
    def expected_sarsa(batch, _):
        following = (batch.next_q_values.softmax(1) * batch.target_q_values).sum(1)
        taken = batch.q_values.gather(1, batch.actions[:, None])[:, 0]
        return (taken - batch.rewards - batch.discounts * following).square()

    sagemaker_rl.register_algorithm(Algorithm("Sarsa", "q_values", expected_sarsa))
    bench.spec(Cue, "Sarsa")
    with pytest.raises(UserError, match="not finite where an action is masked"):
        bench.spec(Cue, "Sarsa", env_config={"masked": True})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ppo", "q_values", q_learning), "named ppo already"),
        (("A b", "q_values", q_learning), "letters, digits and underscores"),
        (("Fine", "qvalues", q_learning), "Did you mean 'q_values'"),
        (("Fine", "q_values", q_learning, Settings()), "not an instance"),
    ],
)
def test_a_wrong_record_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        sagemaker_rl.register_algorithm(Algorithm(*arguments))
