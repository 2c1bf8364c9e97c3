"""No masked action is played, wherever the env keeps its mask. `Shelf` raises if one is."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from shop_envs import Both, Shelf, vector_of
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.errors import InputError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app

FORMS = ["method", "info", "info_dict", "plural", "nested"]
LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 3}
ASYNC = {"gym_env_vectorize_mode": "async", "num_envs_per_worker": 2}


def shelf(form, **options):
    return functools.partial(Shelf, form, **options)


def notices_of(spec):
    return " ".join(spec.plan.notices)


@pytest.mark.parametrize(
    ("make", "run", "config"),
    [
        *((shelf(form), "PPO", {}) for form in FORMS),
        (shelf("info", pair=True), "PPO", {"observation_filter": "MeanStdFilter"}),
        (shelf("method", pair=True), "PPO", {"launcher": {"fast": False}}),
        (shelf("method"), "DQN", {"model": LSTM}),
        (shelf("nested"), "SAC", {"launcher": {"fast": False}}),
        (shelf("info", image=True), "DQN", {"preprocess": ["grey", {"frame_stack": 2}]}),
        (shelf("method"), "PPO", ASYNC),
        (lambda: vector_of(shelf("method")), "PPO", {}),
        (lambda: vector_of(shelf("info"), "SameStep"), "DQN", {}),
        (lambda: vector_of(shelf("info", pair=True), "Disabled"), "PPO", {}),
        (lambda: Both(shelf("info")), "PPO", {}),
    ],
)
def test_the_mask_holds_in_training_and_in_evaluate(bench, make, run, config):
    trainer = bench.trained(lambda: make(), run, evaluation_interval=1, **config)
    played = evaluate(bench.publish(trainer), env=lambda: make(), baseline="random", episodes=5)
    assert played.rewards == pytest.approx([trainer.row["evaluation_return_mean"]] * 5)


@pytest.mark.parametrize("form", ["method", "info_dict"])
def test_load_policy_and_the_server_take_the_mask_and_insist_on_it(bench, form):
    model = bench.publish(bench.randomised(shelf(form)))
    policy = load_policy(model)
    client = TestClient(make_app(load_model(model), 1, 1))
    seen = {"seen": [1, 1]} if form == "info_dict" else [1, 1]
    for only in range(4):
        mask = [action == only for action in range(4)]
        assert policy.act(seen, action_mask=mask, deterministic=False) == only
        request = {"instances": [{"observations": seen, "action_mask": mask}]}
        assert client.post("/invocations", json=request).json()["predictions"][0]["actions"] == only
    with pytest.raises(InputError, match=r"has no action mask.*Pass it to `act`"):
        policy.act(seen)
    refusal = client.post("/invocations", json={"instances": [seen]})
    assert refusal.status_code == 400
    assert "has no action mask" in refusal.text


def test_a_recorded_mask_holds_in_training_from_the_log(bench, tmp_path):
    make = shelf("info")
    evaluate(bench.publish(bench.trained(make)), env=make, record=tmp_path, epsilon=1, episodes=9)
    config = {"logged_data": str(tmp_path), "timesteps_per_iteration": 50, "evaluation_interval": 1}
    trainer = bench.trainer(make, "BCQ", **config)
    trainer.iterate()
    played = evaluate(bench.publish(trainer), env=make, episodes=5)
    assert played.rewards == pytest.approx([trainer.row["evaluation_return_mean"]] * 5)


def test_use_action_mask_can_leave_the_mask_out(bench):
    masked, plain = (
        bench.publish(bench.randomised("Taxi-v3", use_action_mask=own, horizon=20))
        for own in (True, False)
    )
    assert load_policy(plain).act(7) in range(6)
    with pytest.raises(InputError, match="takes no `action_mask`"):
        load_policy(plain).act(7, action_mask=[1] * 6)
    # An illegal pick-up or drop-off costs 10, and any other step 1.
    played = evaluate(masked, baseline=plain, sample=True)
    assert min(played.rewards) == -20


def test_a_baseline_gets_the_envs_own_observation_and_may_ask_for_the_mask(bench):
    def first_in_stock(observation, action_mask):
        assert observation.shape == (2,)
        return np.argmax(action_mask)

    model = bench.publish(bench.randomised(Shelf))
    assert evaluate(model, env=Shelf, baseline=first_in_stock).baseline.rewards == [1] * 10


class Encoder(torch.nn.Linear):
    def __init__(self, space):
        assert isinstance(space, Box)
        super().__init__(2, 4)


class Always(RLModule):
    def _forward(self, batch, **_):
        assert batch[Columns.OBS].shape[1:] == (2,)
        return {Columns.ACTIONS: np.zeros(len(batch[Columns.OBS]), int)}


class Lenient(Shelf):
    def step(self, action):
        return super().step(self.legal[0].argmax())


def test_an_encoder_and_a_scripted_opponent_get_the_envs_own_observation(bench):
    specs = {"first": RLModuleSpec(), "second": RLModuleSpec(Always)}
    trainer = bench.trained(
        lambda: Both(lambda: Lenient("info")),
        model={"encoder": Encoder},
        policies=["first", "second"],
        policy_mapping_fn=lambda agent, *_, **__: agent,
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs),
    )
    assert trainer.spec.algorithm_spec.policies["first"].encoding.mask_size == 4


def test_a_mask_that_cannot_be_applied_gives_a_warning(bench):
    class Short(Lenient):
        def restock(self):
            return super().restock()[0], {"action_mask": [1, 0]}

    assert "is [1, 0], and there are 4 actions" in notices_of(bench.spec(lambda: Short("info")))


@pytest.mark.parametrize("form", ["info", "plural"])
def test_a_checkpoint_that_had_no_mask_goes_on_without_it(bench, form):
    """As those of the first release do."""
    checkpoint = bench.trained(lambda: Lenient(form), use_action_mask=False).save()
    trainer = bench.trained(lambda: Lenient(form), restore=checkpoint)
    assert "not applied" in notices_of(trainer.spec)
    assert trainer.spec.algorithm_spec.policies["default_policy"].encoding.mask_size == 0
