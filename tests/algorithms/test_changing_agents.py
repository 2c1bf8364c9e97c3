"""Agents that come and go, opponents that are rules, and leagues that callbacks build."""

import gymnasium
import jobs
import numpy as np
import pytest
import torch
from bench import Bench, learner_of
from known_envs import Cues
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from self_play import LEAGUE
from toy_agents import Road
from toy_encoders import Normed
from toy_envs import OBSERVATION_SPACES
from train_duel import Copycat, Duel, swapping_sides

import sagemaker_rl
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Style
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.model import spaces

BY_KIND = {
    "env_config": {"kinds": ["car", "bus"]},
    "policies": ["car", "bus"],
    "policy_mapping_fn": lambda agent: agent.partition("_")[0],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("PPO", {"rollout_fragment_length": 5}),
        ("PPO", {**BY_KIND, "observation_filter": "MeanStdFilter"}),
        ("PPO", {**BY_KIND, "rollout_fragment_length": 5, "launcher": {"fast": False}}),
        ("DQN", {**BY_KIND, "epsilon": 0.3}),
    ],
)
def test_agents_that_come_under_new_ids_learn_and_are_evaluated(bench, run, config):
    trainer = bench.trained(Road, run, iterations=6, gamma=0.1, evaluation_interval=3, **config)
    assert trainer.row["evaluation_return_mean"] == 18
    result = evaluate(bench.publish(trainer), env=Road, env_config={"first": 5000}, seed=0)
    assert result.rewards == [18] * 10
    assert min(map(len, trainer._recording.values())) > 100  # What the model is validated on.


def test_the_replay_buffer_grows_with_the_agents_at_a_time_and_not_with_their_ids(tmp_path):
    assert Bench(tmp_path).spec(Road, "DQN").algorithm_spec.agents_at_once == {"shared_policy": 3}


def against(opponent, **config):
    specs = {"learner": RLModuleSpec(), "opponent": RLModuleSpec(module_class=opponent)}
    return {
        "policies": list(specs),
        "policy_mapping_fn": swapping_sides,
        "rl_module_spec": MultiRLModuleSpec(rl_module_specs=specs),
        **config,
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("PPO", {"observation_filter": "MeanStdFilter", "num_workers": 1}),
        ("PPO", {"launcher": {"fast": False}}),
        ("DQN", {"epsilon": 0.3}),
    ],
)
def test_a_scripted_opponent_plays_in_training_and_in_evaluation(bench, run, config):
    config = against(Copycat, evaluation_interval=5, **config)
    trainer = bench.trained(Duel, run, iterations=5, **config)
    assert trainer.row["policy_returns"]["opponent"] == 1
    assert trainer.row["evaluation_return_mean"] == 2
    model = bench.publish(trainer)
    assert sagemaker_rl.load_policy(model).act({"card": 7, "stake": [0.25]}) == 7
    result = evaluate(model, script=jobs.SCRIPTS / "train_duel.py", seed=0).to_json()
    assert result["policy_mean_rewards"] == {"learner": 1, "opponent": 1}
    with pytest.raises(UserError, match=r"scripted policy 'opponent'.*--script"):
        evaluate(model, env=Duel)
    bench.trainer(Duel, run, folder=model.parent, **config).iterate()


def test_a_scripted_opponent_sees_the_envs_own_values_on_either_side(tmp_path):
    config = against(Copycat, observation_filter="MeanStdFilter")
    runner, _ = Bench(tmp_path).runner_and_learner(Duel, **config)
    assert runner.collect(0).by_policy["opponent"].rewards.tolist() == [1] * 120


def test_a_scripted_policy_cannot_be_asked_to_learn(tmp_path):
    with pytest.raises(UserError, match="'opponent' is no TorchRLModule, so it cannot learn"):
        Bench(tmp_path).spec(Duel, **against(Copycat, policies_to_train=["opponent"]))


@pytest.mark.parametrize("style", Style)
@pytest.mark.parametrize("space", OBSERVATION_SPACES.values(), ids=OBSERVATION_SPACES)
def test_decoding_gives_the_observation_back(space, style):
    agent = AgentSpaces.from_gym(space, gymnasium.spaces.Discrete(5))
    encoding = ObservationEncoding(agent, style, has_encoder=style is Style.DEFAULT)
    space.seed(0)
    parts = spaces.read(agent.observation, space.sample())
    if encoding.mask_index is not None:
        parts[encoding.mask_index][:] = [1, 0, 0, 1, 0]
    batch = torch.utils._pytree.tree_map(lambda part: part[None], encoding.encode(parts))
    for decoded, part in zip(encoding.decode_batch(batch), parts, strict=True):
        np.testing.assert_array_equal(decoded[0], part, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("PPO", {"observation_filter": "MeanStdFilter", "model": {"encoder": Normed}}),
        ("PPO", {"launcher": {"fast": False}}),
        ("DQN", {}),
    ],
)
def test_a_league_is_published_and_goes_on_after_a_resume(bench, run, config):
    config |= {**LEAGUE, "evaluation_interval": 1}
    first = bench.trained(Cues, run, iterations=3, **config)
    model = bench.publish(first)
    frozen = sagemaker_rl.load_policy(model, "v3")
    assert frozen.act([1.0, 1.0]) == sagemaker_rl.load_policy(model, "main").act([1.0, 1.0])
    assert len(evaluate(model, env=Cues).rewards) == 10
    graph = (model / "policies/v3.onnx").read_bytes()

    resumed = bench.trainer(Cues, run, folder=model.parent, **config)
    assert set(learner_of(resumed).module.keys()) == {"main", "v2", "v3"}
    assert resumed.algorithm.config.policy_mapping_fn("second", None) == "v3"
    resumed.iterate()
    assert resumed.algorithm.env_runner.config.policy_mapping_fn("second", None) == "v4"
    graphs = bench.publish(resumed) / "policies"
    assert {file.stem for file in graphs.iterdir()} == {"main", "v3", "v4"}
    if "observation_filter" not in config:  # Its statistics go on with what it sees.
        assert (graphs / "v3.onnx").read_bytes() == graph
