"""The checkpoint, `load_policy`, the endpoint and the SavedModel act alike on 200 real
observations.
"""

import importlib.util
import json

import numpy as np
import pytest
import toy_agents
import toy_models
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from reference import assert_close, rllib_episodes
from starlette.testclient import TestClient
from toy_envs import Spaces

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app

FILTER = {"observation_filter": "MeanStdFilter"}
LSTM = {"model": {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}}
BY_KIND = {
    "policies": {"walker", "flyer"},
    "policy_mapping_fn": lambda agent, _: agent.split("_")[0],
}


def module(kind):
    return {"rl_module_spec": RLModuleSpec(module_class=kind, model_config={"width": 7})}


def case(run, observations, actions, config, quick=False):
    config = {**config, "env_config": {"observations": observations, "actions": actions}}
    marks = [] if quick else [pytest.mark.slow]
    return pytest.param(Spaces, run, config, marks=marks, id=f"{run}-{observations}-{actions}")


def jsonable(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def client_for(folder):
    return TestClient(make_app(load_model(folder), workers=1, max_body_mb=6))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "run", "config"),
    [
        case("PPO", "image", "dict", LSTM, quick=True),
        case("SAC", "far", "uneven", FILTER, quick=True),
        case("DQN", "masked", "discrete", FILTER, quick=True),
        case(
            "PPO",
            "far",
            "uneven",
            {**FILTER, "model": {"free_log_std": True, "fcnet_use_layernorm": True}},
        ),
        case("APPO", "far", "uneven", FILTER),
        case("IMPALA", "far", "uneven", FILTER),
        case("PPO", "masked", "multi_discrete", LSTM),
        case("PPO", "nested", "tuple", {"model": {"fcnet_activation": "swish"}}),
        case("PPO", "multi_discrete", "whole", {"model": {"fcnet_activation": "elu"}}),
        case("DQN", "grey", "offset", {"num_atoms": 5}),
        case("DQN", "discrete", "discrete", LSTM),
        case("SAC", "channels_first", "discrete", {}),
        case("PPO", "vector", "matrix", {"model": {"custom_model": toy_models.GruModel}}),
        case("PPO", "nested", "discrete", module(toy_models.DictModule)),
        pytest.param(
            toy_agents.Parallel, "PPO", BY_KIND | FILTER, marks=pytest.mark.slow, id="multi-agent"
        ),
    ],
)
def test_all_four_act_alike(bench, env, run, config):
    import tensorflow as tf

    folder = bench.publish(trainer := bench.trained(env, run, **config), saved_model=True)
    restored = bench.trainer(env, run, folder=folder.parent, **config)
    client = client_for(folder)
    model = load_model(folder)
    signatures = tf.saved_model.load(str(folder / "1"), tags=["serve"]).signatures
    assert {"actions", "actions_0"} <= set(signatures["serving_default"].structured_outputs)
    for episode in rllib_episodes(restored, steps=200):
        for agent, played in episode.items():
            name = trainer.spec.algorithm_spec.agent_policies[agent]
            policy = load_policy(folder, name)
            entry = model.graphs[name].entry
            function = signatures[name if len(model.graphs) > 1 else "serving_default"]
            carried = {}
            tensor_state = {"state_in": tf.zeros([1, entry.state_size])} if entry.state_size else {}
            for observation, expected in played:
                assert_close(policy.act(observation), expected)
                parts = spaces.read(entry.action_space, expected)

                request = {
                    "instances": [{"observations": jsonable(observation), **carried}],
                    "policy": name,
                }
                (prediction,) = client.post("/invocations", json=request).json()["predictions"]
                assert_close(spaces.read(entry.action_space, prediction.pop("actions")), parts)
                carried = prediction

                columns = [
                    tf.constant(part[None])
                    for part in spaces.read(entry.observation_space, observation)
                ]
                outputs = function(
                    **dict(zip(entry.observation_inputs, columns, strict=True)), **tensor_state
                )
                assert_close(
                    [outputs[f"actions_{index}"].numpy()[0] for index in range(len(parts))], parts
                )
                tensor_state = {"state_in": outputs["state_out"]} if entry.state_size else {}


def test_dict_observations_in_every_form_and_order(bench):
    folder = bench.publish(bench.randomised(Spaces, env_config={"observations": "masked"}))
    client = client_for(folder)
    masks = np.eye(5).tolist()
    states = [[100.5] * 3] * 5

    def actions(**request):
        reply = client.post("/invocations", **request).json()
        return (
            reply["outputs"]["actions"]
            if "outputs" in reply
            else [row["actions"] for row in reply["predictions"]]
        )

    rows = [
        {"state": state, "action_mask": mask} for state, mask in zip(states, masks, strict=True)
    ]
    for document in (
        {"instances": rows},
        {"instances": rows, "deterministic": False},
        {"instances": [dict(reversed(row.items())) for row in rows]},
        {
            "instances": [
                {f"observations_{key}": value for key, value in row.items()} for row in rows
            ]
        },
        {"inputs": {"observations": rows}},
        {"inputs": {"observations": {"state": states, "action_mask": masks}}},
        {
            "inputs": {
                "observations_state": states,
                "observations_action_mask": masks,
                "seq_lens": -1,
            }
        },
    ):
        assert actions(json=document) == [0, 1, 2, 3, 4]
    assert actions(json=rows[3]) == [3]
    csv = {"Content-Type": "text/csv", "Accept": "application/json"}
    order = {"column_order": "sorted"}
    assert actions(content="0,0,1,0,0,100,100,100", headers=csv, params=order) == [2]
    assert len(actions(json=client.get("/metadata").json()["example_request"])) == 1
    error = client.post("/invocations", json={"instances": [{"state": states[0]}]}).json()["error"]
    assert "its space has the keys ['action_mask', 'state']" in error


def test_discrete_value_out_of_range_and_state_of_other_clients(bench):
    config = {"env_config": {"observations": "discrete", "actions": "uneven"}, **LSTM}
    client = client_for(bench.publish(bench.randomised(Spaces, **config)))

    def post(*instances):
        return client.post("/invocations", json={"instances": instances})

    for wrong in (3, 0.5):
        assert post(wrong).status_code == 400
        assert "whole numbers from -2 to 2" in post(wrong).json()["error"]
    (first,) = post(1).json()["predictions"]
    second, fresh = post({"observations": 1, "state": first["state"]}, 1).json()["predictions"]
    assert fresh["actions"] == pytest.approx(first["actions"]) != second["actions"]
    assert "The state has shape (1,)" in post({"observations": 1, "state": [0]}).json()["error"]


def test_operator_that_cannot_be_converted_is_one_line_or_an_early_error(bench, capsys):
    config = {"env_config": {"observations": "nested"}, **module(toy_models.SummingModule)}
    assert not (bench.publish(bench.randomised(Spaces, **config), saved_model=True) / "1").exists()
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith(
        "No TensorFlow SavedModel is published. The model uses the ONNX operator CumSum"
    )
    with pytest.raises(UserError, match=r"`rl\.launcher\.saved_model` is true.*CumSum"):
        bench.spec(Spaces, launcher={"saved_model": True}, **config)


def test_missing_tensorflow_is_one_line_or_an_early_error(bench, capsys, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *a: None if name == "tensorflow" else find_spec(name, *a),
    )
    assert not (bench.publish(bench.randomised(Spaces), saved_model=True) / "1").exists()
    (line,) = capsys.readouterr().out.splitlines()
    assert 'pip install ".[tensorflow]"' in line
    with pytest.raises(UserError, match="needs 'tensorflow'"):
        bench.spec(Spaces, launcher={"saved_model": True})


@pytest.mark.slow
def test_training_processes_do_not_import_tensorflow(bench):
    group = bench.trained(Spaces, num_workers=1).algorithm.env_runner_group
    assert group.foreach_env_runner(
        lambda _: "tensorflow" in __import__("sys").modules, local_env_runner=False
    ) == [False]
