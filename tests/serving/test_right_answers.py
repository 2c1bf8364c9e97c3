"""Requests that could get a wrong action with the status 200."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.algorithms.networks import modules
from sagemaker_rl.errors import InputError
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.serving.app import make_app

RELU = {"fcnet_hiddens": [16], "fcnet_activation": "relu"}


class Market(gymnasium.Env):
    """Its keys are declared in another order than the sorted one."""

    def __init__(self, has_two_choices=False):
        self.action_space = MultiDiscrete([2, 2]) if has_two_choices else Discrete(4)
        self.observation_space = Dict(
            [
                ("stock", Box(0, 10, (2,))),
                ("count", Box(0, 9, (1,), np.int32)),
                ("action_mask", Box(0, 1, (4,))),
            ]
        )

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample() | {"action_mask": np.ones(4, np.float32)}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def client_of(folder):
    return TestClient(make_app(load_model(folder), 1, 1))


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
@pytest.mark.parametrize(
    ("run", "has_two_choices"), [("PPO", False), ("PPO", True), ("DQN", False)]
)
def test_no_huge_observation_gets_past_the_mask(
    bench, monkeypatch, run, has_two_choices, is_of_an_earlier_release
):
    if is_of_an_earlier_release:
        monkeypatch.setattr(modules, "LOWEST_BEST", -3e38)
        monkeypatch.setattr(modules, "LOWEST_ALLOWED", -3e38)
    env_config = {"has_two_choices": has_two_choices}
    folder = bench.publish(bench.randomised(Market, run, model=RELU, env_config=env_config))
    if has_two_choices:
        masks = {(0, 1): [1, 0, 0, 1], (1, 0): [0, 1, 1, 0]}
    else:
        masks = {(action,): np.eye(4)[action].tolist() for action in range(4)}
    cases = [
        (only, {"stock": stock, "count": [1], "action_mask": mask})
        for only, mask in masks.items()
        for stock in ([1.8e12, 0], [0, 1.8e12], [-1.8e12, 0], [0, -1.8e12])
    ]
    allowed, instances = zip(*cases, strict=True)
    policy = load_policy(folder)
    for deterministic in (True, False):
        request = {"instances": instances, "deterministic": deterministic}
        served = client_of(folder).post("/invocations", json=request).json()["predictions"]
        assert tuple(tuple(np.ravel(row["actions"])) for row in served) == allowed
        acted = [policy.act(row, deterministic=deterministic) for row in instances]
        assert tuple(tuple(np.ravel(action)) for action in acted) == allowed

    # The graph itself is right too, for TensorFlow Serving and other runtimes.
    graph = load_model(folder).graph(None)
    columns = [
        np.array([row[key] for row in instances], dtype)
        for key, dtype in (("action_mask", "f4"), ("count", "i8"), ("stock", "f4"))
    ]
    of_graph = tuple(tuple(np.ravel(action)) for action in graph._results(columns, None)[0])
    assert (of_graph == allowed) != is_of_an_earlier_release


def test_what_would_be_misread_is_refused_and_a_header_gives_any_order(bench):
    folder = bench.publish(bench.randomised(Market, model=RELU))
    client = client_of(folder)
    policy = load_policy(folder)
    good = {"stock": [1, 9], "count": [3], "action_mask": [1, 1, 0, 1]}
    for change, message in (
        ({"action_mask": [0, -1e9, -1e9, 0]}, "mask holds -1e\\+09; expected 1 for each allowed"),
        ({"action_mask": [1, 0.01, 0, 0]}, "mask holds 0.01"),
        ({"count": [0.7]}, "holds 0.7.*Give whole numbers"),
    ):
        with pytest.raises(InputError, match=message) as refusal:
            policy.act(good | change)
        reply = client.post("/invocations", json={"instances": [good | change]})
        assert reply.status_code == 400
        assert str(refusal.value).partition("holds")[2] in reply.json()["error"]
    with pytest.raises(InputError, match="must be True or False"):
        policy.act(good, deterministic="false")
    for options in (
        {"params": {"determinstic": "false"}},
        {"params": {"explore": "true"}},
        {"headers": {"X-Amzn-SageMaker-Custom-Attributes": "deterministic:false"}},
        {"headers": {"X-Amzn-SageMaker-Custom-Attributes": "trace=1,Deterministic=false"}},
    ):
        reply = client.post("/invocations", json=good, **options)
        assert (reply.status_code, "Unknown option" in reply.text) == (400, True)

    names = client.get("/metadata").json()["policies"]["default_policy"]["csv_column_names"]
    assert names == [*(f"action_mask_{index}" for index in range(4)), "count", "stock_0", "stock_1"]
    reply = client.post(
        "/invocations?column_order=sorted",
        content="1,1,1,1,0.5,2,2",
        headers={"Content-Type": "text/csv"},
    )
    assert reply.json()["error"].startswith("Line 1 (count) holds 0.5")
    rows = np.hstack([np.eye(4), np.arange(12).reshape(4, 3) % 7]).astype(int)
    declared = [5, 6, 4, 0, 1, 2, 3]
    lines = [[names[index] for index in declared], *rows[:, declared].tolist()]
    body = "".join(",".join(map(str, line)) + "\n" for line in lines)
    headers = {"Content-Type": "text/csv", "Accept": "application/json"}
    answer = json.loads(client.post("/invocations", content=body, headers=headers).text)
    assert [row["actions"] for row in answer["predictions"]] == [0, 1, 2, 3]


def test_an_image_from_0_to_1_is_not_hidden_by_another_in_its_batch():
    image = Leaf("box", "uint8", np.zeros((2, 2)), np.full((2, 2), 255))
    with pytest.raises(InputError, match="Give whole numbers"):
        image.read([np.full((2, 2), 200.0), np.full((2, 2), 0.5)], "It", batch=2)
