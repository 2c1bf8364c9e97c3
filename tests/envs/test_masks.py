"""No masked action is played, wherever the env keeps its mask. `Shelf` raises if one is."""

import functools
import itertools

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from shop_envs import Both, Shelf, vector_of
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app
from sagemaker_rl.training.auto.random_play import play_at_random

FORMS = ["method", "info", "info_dict", "plural", "nested"]
LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 3}
ASYNC = {"gym_env_vectorize_mode": "async", "num_envs_per_worker": 2}


def shelf(form, **options):
    return functools.partial(Shelf, form, **options)


def notices_of(spec):
    return " ".join(spec.plan.notices)


class Buyer(gymnasium.Env):
    """A real amount lies between two choices."""

    action_space = Dict(a_supplier=Discrete(3), amount=Box(0, 1, (1,)), truck=Discrete(2))

    def __init__(self, apart=False, trusts=True):
        self.apart, self.trusts = apart, trusts
        mask = {} if apart else {"action_mask": MultiBinary(5)}
        self.observation_space = Dict(need=Box(0, 1, (1,)), **mask)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        suppliers, trucks = map(self.np_random.permutation, (np.int8([1, 1, 0]), np.int8([1, 0])))
        self.mask = {"a_supplier": suppliers, "amount": None, "truck": trucks}
        seen = {"need": np.float32([0.5])}
        if self.apart:
            return seen, {"action_mask": self.mask}
        return seen | {"action_mask": np.concatenate([suppliers, trucks])}, {}

    def step(self, action):
        for key in ("a_supplier", "truck") if self.trusts else ():
            assert self.mask[key][action[key]], "a masked action was taken"
        return self.reset()[0], float(action["amount"][0]), True, False, {}


class Heedless(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        self.layer = torch.nn.Linear(1, num_outputs)

    def forward(self, input_dict, state, seq_lens):
        self.scores = self.layer(input_dict["obs_flat"][:, -1:].float())
        return self.scores, state

    def value_function(self):
        return self.scores[:, 0]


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
    with pytest.raises(InputError, match="allows no action"):
        policy.act(seen, action_mask=[0] * 4)
    instances = [{"observations": seen, "action_mask": [own] * 4} for own in (1, 0)]
    refusal = client.post("/invocations", json={"instances": instances})
    assert refusal.status_code == 400
    assert "mask of observation 1 allows no action" in refusal.text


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


class Short(Lenient):
    def restock(self):
        return super().restock()[0], {"action_mask": [1, 0]}


def with_more_actions(form):
    env = Lenient(form)
    env.action_space = Discrete(5)
    return env


@pytest.mark.parametrize(
    ("make", "config", "message"),
    [
        (lambda: Short("info"), {}, r"is \[1, 0\], and there are 4 actions"),
        (lambda: with_more_actions("nested"), {}, "must be one array of 5 entries"),
        (lambda: Lenient("plural"), {"env_wrappers": ["FlattenObservation"]}, "may flatten it"),
        (lambda: Lenient("info"), {"model": {"custom_model": Heedless}}, "find it in the obs"),
        (lambda: Lenient("plural"), {"model": {"custom_model": Heedless}}, "yours does not"),
    ],
)
def test_a_mask_that_cannot_be_applied_is_refused(bench, make, config, message):
    with pytest.raises(UserError, match=f"{message}.*set `use_action_mask` to false"):
        bench.spec(lambda: make(), **config)
    bench.spec(lambda: make(), use_action_mask=False, **config)


@pytest.mark.parametrize("make", [lambda: Lenient("info"), lambda: Buyer(trusts=False)])
def test_a_checkpoint_goes_on_only_as_it_took_its_mask(bench, make):
    checkpoint = bench.trainer(lambda: make(), use_action_mask=False).save()
    with pytest.raises(UserError, match=r"checkpoint .*set `use_action_mask` to false"):
        bench.spec(lambda: make(), restore=checkpoint)
    trainer = bench.trained(lambda: make(), restore=checkpoint, use_action_mask=False)
    assert trainer.spec.algorithm_spec.policies["default_policy"].encoding.mask_size == 0


@pytest.mark.parametrize(
    ("make", "run", "config"),
    [
        (Buyer, "PPO", {"observation_filter": "MeanStdFilter"}),
        (Buyer, "PPO", {"launcher": {"fast": False}}),
        (Buyer, "APPO", {}),
        (lambda: Buyer(apart=True), "A2C", {"model": LSTM}),
        (lambda: vector_of(Buyer), "PPO", {}),
    ],
)
def test_the_mask_holds_for_the_choices_of_an_action_with_a_real_part(bench, make, run, config):
    model = bench.publish(bench.trained(lambda: make(), run, evaluation_interval=1, **config))
    evaluate(model, env=lambda: make(), baseline="random", sample=True)
    policy = load_policy(model)
    for only, best in itertools.product(range(3), (True, False)):
        seen = {"need": [0.5], "action_mask": [*(np.arange(3) == only), 0, 1]}
        action = policy.act(seen, deterministic=best)
        assert (action["a_supplier"], action["truck"]) == (only, 1)
    with pytest.raises(InputError, match="allows no action: it has no 1 for part 1"):
        policy.act({"need": [0.5], "action_mask": [1, 1, 1, 0, 0]})


def test_rollout_workers_keep_to_the_mask_of_an_action_with_a_real_part(run):
    trainer = run.trainer(lambda: Buyer(apart=True))
    run.worker(lambda: Buyer(apart=True))
    trainer.iterate()
    assert run.end() == [0]


@pytest.mark.parametrize("form", ["method", "info"])
def test_the_probes_keep_to_a_mask_that_the_policy_will_not_take(bench, form):
    plan = bench.spec(shelf(form, pair=True), use_action_mask=False).plan
    assert play_at_random(plan).episode_length == 3
