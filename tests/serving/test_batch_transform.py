"""A request of the size that /execution-parameters gives must be answered."""

import io
import json

import jobs
import numpy as np
import pytest
from known_envs import Cue
from starlette.testclient import TestClient

from sagemaker_rl import load_policy
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving import query
from sagemaker_rl.serving.app import make_app


def ask(client, body, content_type, **headers):
    answer = client.post(
        "/invocations", content=body, headers={"Content-Type": content_type, **headers}
    )
    assert answer.status_code == 200, answer.text
    return answer


def test_the_size_is_lowered_where_it_could_hold_too_many_rows():
    client = TestClient(make_app(load_model(jobs.FIXTURES / "format_1/model"), 1, 50))
    assert client.get("/execution-parameters").json()["MaxPayloadInMB"] == 7


def test_a_recurrent_model_answers_the_advertised_size_in_every_format(bench, monkeypatch):
    model = {"use_lstm": True, "lstm_cell_size": 16, "fcnet_hiddens": [8]}
    folder = bench.publish(bench.randomised(Cue, model=model))
    client = TestClient(make_app(load_model(folder), 1, 6))
    assert client.get("/execution-parameters").json()["MaxPayloadInMB"] == 1
    rows = [[1, 0], [0, 1]]
    actions = [load_policy(folder).act(row) for row in rows]
    pairs = 2**20 // 12
    assert 2 * pairs * 64 > query.MAX_STATE_NUMBERS
    answer = ask(client, "[1,0]\n[0,1]\n" * pairs, "application/jsonlines", Accept="text/csv")
    assert list(map(int, answer.text.split())) == actions * pairs

    # An answer in pieces is the one that would have come whole.
    lines = [json.dumps(row) for row in rows * 1100]
    lines[1500] = json.dumps({"observations": rows[0], "state": [0.5] * 64})
    formats = ("application/json", "application/jsonlines", "text/csv", "application/x-npy")

    def answers():
        return [
            ask(client, "\n".join(lines), "application/jsonlines", Accept=accept).content
            for accept in formats
        ]

    whole = answers()
    monkeypatch.setattr(query, "_STATE_NUMBERS_AT_ONCE", 1024 * 64)
    assert answers() == whole
    predictions = json.loads(whole[0])["predictions"]
    assert predictions[1500]["state"] != pytest.approx(predictions[0]["state"])
    assert len(np.load(io.BytesIO(whole[-1]))) == len(lines)
