"""What a cast would lose reaches the network, or is refused by the field's name."""

import functools
import json

import jobs
import numpy as np
import pytest
from shop_envs import QUICK, Both, Market, vector_of
from starlette.testclient import TestClient
from test_masks import ASYNC, Encoder, notices_of

from sagemaker_rl import load_policy
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model import spaces
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app

FILTER = {"observation_filter": "MeanStdFilter"}
# float32 has only every 128th number here.
STAMP = 1_700_000_000 + 32
CLOCK = functools.partial(Market, STAMP, 10, "float64")
SHARE = functools.partial(Market, 0.5, 0.4, "int32", "float64")


@pytest.mark.parametrize(
    ("make", "config"),
    [
        (CLOCK, FILTER),
        (CLOCK, {"launcher": {"fast": False}}),
        (functools.partial(Market, STAMP, 10, "int64", keyed=True), FILTER),
        (functools.partial(Market, 5e6, 0.01, "float32", "float64"), FILTER | ASYNC),
        (lambda: vector_of(CLOCK, "SameStep"), FILTER),
        (lambda: Both(CLOCK), FILTER),
        (SHARE, FILTER),
    ],
)
def test_a_policy_learns_from_what_a_cast_would_lose(bench, make, config):
    evaluated = {"evaluation_interval": 2, "evaluation_duration": 6}
    trainer = bench.trained(lambda: make(), iterations=2, **QUICK, **evaluated, **config)
    best = trainer.row["episode_reward_max"]
    assert trainer.row["evaluation_return_mean"] == best
    assert evaluate(bench.publish(trainer), env=lambda: make()).rewards == [best] * 10


def test_each_way_of_serving_keeps_float64():
    model = jobs.ROOT / "tests/fixtures/format_2/model"
    prices = [STAMP - 5, STAMP + 5]
    client = TestClient(make_app(load_model(model), 1, 1))
    assert json.loads((model / "manifest.json").read_text())["format_version"] == 2
    assert [load_policy(model).act([price]) for price in prices] == [1, 0]
    answer = client.post("/invocations", json=[[price] for price in prices]).json()
    assert answer["predictions"] == [{"actions": 1}, {"actions": 0}]
    headers = {"content-type": "text/csv", "accept": "text/csv"}
    table = "\n".join(map(str, prices))
    assert client.post("/invocations", content=table, headers=headers).text == "1\n0\n"


def test_a_later_start_keeps_the_origin_of_its_checkpoint(bench):
    def origin_of(trainer):
        return trainer.spec.algorithm_spec.policies["default_policy"].encoding.leaves[0].origin

    first = bench.trained(lambda: CLOCK())
    later = bench.trained(lambda: Market(STAMP + 5000, 10, "float64"), restore=first.save())
    assert abs(origin_of(first) - STAMP) < 10
    assert origin_of(later) == origin_of(first)


@pytest.mark.parametrize("make", [lambda: Market(2000, 50, "float64"), lambda: Market(9, 1e-9)])
def test_other_observations_keep_the_first_format(bench, make):
    space = bench.spec(make, **FILTER).algorithm_spec.policies["default_policy"].served_space
    assert "origin" not in space.to_json()


class Wide(Encoder):
    def forward(self, observation):
        return super().forward(observation.expand(-1, 2))


def test_an_encoder_without_a_filter_gets_the_envs_own_values_and_a_warning(bench):
    spec = bench.spec(lambda: CLOCK(), model={"encoder": Wide})
    assert "Warning: observation[0] is too large for float32" in notices_of(spec)


def test_preprocess_is_refused_where_it_would_round(bench):
    with pytest.raises(UserError, match=r"round away the changes of observation\['price'\]\[0\]"):
        bench.spec(lambda: CLOCK(keyed=True), preprocess=[{"frame_stack": 2}])


def test_a_fraction_that_comes_later_is_refused_by_its_fields_name():
    counts = spaces.Leaf("box", "int32", np.zeros(2), np.full(2, 9.0))
    image = spaces.Leaf("box", "uint8", np.zeros((2, 2)), np.full((2, 2), 255.0))
    space = spaces.dictionary({"camera": image, "stock": counts})
    bright = np.full((2, 2), 99.5)
    assert spaces.read(space, {"camera": bright, "stock": [1.0, 2.0]})[1].tolist() == [1, 2]
    with pytest.raises(
        InputError, match=r"\['stock'\] holds 0.5, but its space has the type int32"
    ):
        spaces.read(space, {"camera": bright, "stock": [1, 0.5]})
    with pytest.raises(InputError, match=r"\['camera'\] holds 0.39"):
        spaces.read(space, {"camera": bright / 255, "stock": [1, 2]})
