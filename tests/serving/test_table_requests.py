"""Rows of numbers that do not say all that the policy needs to know."""

import io

import jobs
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from known_envs import Cue
from noise_envs import noise_env
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app


def replies(folder, row, **options):
    client = TestClient(make_app(load_model(folder), 1, 1))
    np.save(stream := io.BytesIO(), np.array([row]))
    bodies = {"text/csv": ",".join(map(str, row)), "application/x-npy": stream.getvalue()}
    for kind, body in bodies.items():
        headers = {"Content-Type": kind, "Accept": "application/json"}
        yield client.post("/invocations", content=body, headers=headers, params=options)


def test_a_policy_with_memory_takes_no_rows_without_it(bench):
    model = {"use_lstm": True, "lstm_cell_size": 4, "fcnet_hiddens": [8]}
    for reply in replies(bench.publish(bench.randomised(Cue, model=model)), [1, 0]):
        assert (reply.status_code, "remembers earlier steps" in reply.text) == (400, True)


def test_a_dicts_columns_need_their_names_or_a_stated_order(bench):
    env = noise_env(Tuple([Dict([("stock", Box(0, 9)), ("price", Discrete(9))])]), Box(-1, 1))
    folder = bench.publish(bench.randomised(env))
    for reply in replies(folder, [2, 7]):
        assert (reply.status_code, "price,observations.0.stock)" in reply.text) == (400, True)
    expected = load_policy(folder).act([{"price": 2, "stock": [7]}])
    for reply in replies(folder, [2, 7], column_order="sorted"):
        assert reply.json()["predictions"][0]["actions"] == pytest.approx(expected)


def test_a_point_beside_decimal_commas_is_not_read_as_one():
    client = TestClient(make_app(load_model(jobs.FIXTURES / "format_1/model"), 1, 1))
    for body, status in (("0,5;1.250;0;0", 400), ("0.5;1.250;0;0", 200)):
        reply = client.post("/invocations", content=body, headers={"Content-Type": "text/csv"})
        assert (reply.status_code, "Line 1 has 1.250" in reply.text) == (status, status == 400)
