"""Where RLlib's learners would go wrong in silence, on the fast path and on RLlib's own."""

import math

import numpy as np
import pytest
import torch
from bench import learner_of, replay_of
from known_envs import Cue
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.errors import NotFiniteFault
from sagemaker_rl.experience.batch import DEFAULT_POLICY

pytestmark = pytest.mark.usefixtures("on_both_paths")


@pytest.mark.parametrize(
    ("env_config", "given", "share"),
    [({}, "auto", 0.5), ({"masked": True}, "auto", 0.5), ({"masked": True}, 1.0, 0.98)],
)
def test_discrete_sac_aims_at_a_share_of_the_entropy_of_the_allowed_actions(
    bench, env_config, given, share
):
    trainer = bench.trained(Cue, "SAC", env_config=env_config, target_entropy=given)
    target = learner_of(trainer).target_entropy[DEFAULT_POLICY]
    assert float(target) == pytest.approx(share * math.log(2))


def test_discrete_sac_learns_and_its_temperature_rises_to_keep_it_exploring(bench):
    config = {"initial_alpha": 0.01, "rollout_fragment_length": 2, "lr": 0.05}
    trainer = bench.trained(Cue, "SAC", iterations=4, env_config={"masked": True}, **config)
    assert trainer.row["learners"][DEFAULT_POLICY]["alpha_value"] > 0.05
    policy = load_policy(bench.publish(trainer))
    assert [policy.act({"state": [cue, 1], "action_mask": [1, 1, 0]}) for cue in (-1, 1)] == [0, 1]


@pytest.mark.parametrize(("slope", "word"), [(math.nan, "NaN"), (1e25, "infinity")])
def test_a_gradient_that_would_spoil_adam_is_a_fault_though_the_loss_is_finite(bench, slope, word):
    trainer = bench.trainer(Corridor, "A2C" if bench.fast else "PPO", grad_clip=1)
    weights = next(learner_of(trainer).module[DEFAULT_POLICY].pi.parameters())
    weights.register_hook(lambda gradient: torch.full_like(gradient, slope))
    before = weights.detach().clone()
    with pytest.raises(NotFiniteFault, match=f"gradient for the policy 'default_policy' .* {word}"):
        trainer.iterate()
    assert torch.equal(weights, before)


def test_an_error_of_0_neither_buries_its_step_nor_shrinks_the_others(bench):
    trainer = bench.trained(Corridor, "DQN", learning_starts=100)
    buffer = replay_of(trainer)

    def weights(size):
        if bench.fast:
            return buffer.sample(size, 1, 0.9, beta=0.4).weights
        steps = buffer.sample(size, n_step=1, beta=0.4)
        return np.array([step.get_extra_model_outputs("weights", -1) for step in steps])

    weights(2)
    buffer.update_priorities(np.float32([0, 1]))
    drawn = weights(5000)
    assert 0.2 < np.median(drawn) < drawn.max() == pytest.approx(1)
