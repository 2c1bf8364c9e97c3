"""For each kind of space and policy, the published graph acts as the live algorithm does."""

import numpy as np
import pytest
import torch
from bench import learner_of
from gymnasium.spaces import flatten
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.connectors.env_to_module.observation_preprocessor import (
    SingleAgentObservationPreprocessor,
)
from reference import assert_same_actions
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, Spaces

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError
from sagemaker_rl.export.comparison import compare
from sagemaker_rl.export.onnx_graph import export_graphs
from sagemaker_rl.export.reference_runner import ReferenceRunner
from sagemaker_rl.model.same_actions import Mismatch

FILTER = {"observation_filter": "MeanStdFilter"}
LSTM = {"fcnet_hiddens": [16], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}
CASES = [
    *[("PPO", observations, "discrete", {}) for observations in OBSERVATION_SPACES],
    *[("PPO", "vector", actions, {}) for actions in list(ACTION_SPACES)[1:]],
    *[("DQN", observations, "discrete", {}) for observations in ("image", "nested", "masked")],
    *[(run, "masked", "discrete", FILTER) for run in ("PPO", "DQN", "APPO", "IMPALA")],
    *[(run, "far", "uneven", FILTER) for run in ("PPO", "SAC", "APPO", "IMPALA")],
    *[(run, "masked", "discrete", {"model": LSTM}) for run in ("PPO", "DQN", "APPO", "IMPALA")],
    ("PPO", "masked", "multi_discrete", {}),
    ("PPO", "vector", "tuple", {"num_envs_per_worker": 3}),
    ("PPO", "image", "discrete", FILTER),
    ("PPO", "image", "dict", {"model": LSTM, "num_envs_per_worker": 2}),
    ("PPO", "vector", "uneven", {"model": {"free_log_std": True}}),
    ("PPO", "vector", "uneven", {"model": {"free_log_std": True, **LSTM}}),
    ("PPO", "vector", "discrete", {"model": {"free_log_std": True}}),
    ("PPO", "vector", "uneven", {"normalize_actions": False, "clip_actions": True}),
    (
        "PPO",
        "nested",
        "tuple",
        {"env_to_module_connector": lambda *_: [FlattenObservations(), MeanStdFilter()]},
    ),
    ("DQN", "vector", "offset", {"num_atoms": 5, "n_step": 2}),
    ("DQN", "vector", "discrete", {"dueling": False, "double_q": False}),
    ("DQN", "vector", "discrete", {"model": LSTM, "num_envs_per_worker": 2}),
    ("SAC", "nested", "discrete", {}),
    ("SAC", "image", "matrix", {}),
]


def sampled_actions(policy, env, seed):
    """Those of two episodes. The env refuses an action that is masked or outside its space."""
    actions = []
    for episode in range(2):
        policy.reset(seed=seed + episode)
        observation, _ = env.reset(seed=episode)
        for _ in range(11):
            action = policy.act(observation, deterministic=False)
            observation, *_ = env.step(action)
            actions.append(flatten(env.action_space, action).tolist())
    return actions


@pytest.mark.parametrize(("run", "observations", "actions", "config"), CASES)
def test_graph_acts_as_rllib_does(bench, run, observations, actions, config):
    env_config = {"observations": observations, "actions": actions}
    trainer = bench.randomised(Spaces, run, env_config=env_config, **config)
    policy = load_policy(bench.publish(trainer))
    for action in assert_same_actions(trainer, policy):
        assert ACTION_SPACES[actions].contains(action)

    first, again, other = (sampled_actions(policy, Spaces(env_config), seed) for seed in (0, 0, 7))
    assert first == again
    # This mask leaves only one choice in each part of the action.
    is_forced = (observations, actions) == ("masked", "multi_discrete")
    assert (first == other) == is_forced


@pytest.mark.slow
@pytest.mark.parametrize(("run", "observations", "actions", "config"), CASES)
def test_each_case_also_learns(bench, run, observations, actions, config):
    env_config = {"observations": observations, "actions": actions}
    assert bench.trained(Spaces, run, env_config=env_config, **config).row["learners"]


def test_sampled_actions_follow_the_probabilities_of_the_network(bench):
    trainer = bench.randomised(Spaces)
    policy = load_policy(bench.publish(trainer))
    observation = np.float32([5, -5, 5])
    module = learner_of(trainer).module["default_policy"]
    output = module.forward_inference({"obs": torch.tensor(observation[None])})
    expected = output["action_dist_inputs"][0].detach().softmax(0).numpy()
    assert np.abs(expected - 1 / 5).max() > 0.08, "uniform draws would pass"
    policy.reset(seed=0)
    drawn = [policy.act(observation, deterministic=False) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=5) / len(drawn), expected, atol=0.035)


def test_sac_serves_the_middle_of_what_it_explores(bench):
    trainer = bench.randomised(Spaces, "SAC", env_config={"actions": "uneven"})
    policy = load_policy(bench.publish(trainer))
    observation = np.float32([0.9, -0.9, 0.9])
    policy.reset(seed=0)
    explored = np.median(
        [policy.act(observation, deterministic=False) for _ in range(4000)], axis=0
    )
    np.testing.assert_allclose(policy.act(observation), explored, atol=0.1)


def test_recurrent_state_is_explicit_and_matters(bench):
    trainer = bench.randomised(Spaces, env_config={"actions": "uneven"}, model=LSTM)
    policy = load_policy(bench.publish(trainer))
    observation = np.ones(3)
    first, state = policy.step(observation)
    second, _ = policy.step(observation, state)
    assert policy.is_recurrent
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(
        [policy.act(observation), policy.act(observation)], [first, second]
    )
    policy.reset()
    np.testing.assert_array_equal(policy.act(observation), first)


def test_comparison_notices_a_graph_without_the_filter_statistics(bench):
    trainer = bench.randomised(Spaces, env_config={"observations": "far"}, **FILTER)
    checkpoint = trainer.save()
    reference = ReferenceRunner(trainer.spec.algorithm_spec, trainer.spec.recording)
    reference.module("default_policy").restore_from_path(
        checkpoint.folder / "learner_group/learner/rl_module/default_policy"
    )
    graphs = export_graphs(reference)
    reference.restore(checkpoint.folder)
    with pytest.raises(Mismatch, match="differs from RLlib"):
        compare(reference, graphs)


class Doubler(SingleAgentObservationPreprocessor):
    def preprocess(self, observation, episode):
        return observation * 2


def test_connector_that_cannot_be_exported_is_refused_before_training(bench):
    with pytest.raises(UserError, match=r"could not be served as it is trained.*env wrapper"):
        bench.spec(Spaces, env_to_module_connector=lambda env, spaces, device: Doubler())


@pytest.mark.parametrize(
    ("run", "env_config", "config", "message"),
    [
        (
            "DQN",
            {"actions": "uneven"},
            {},
            r"DQN cannot take the action space box\[2\]. SAC, PPO, APPO and IMPALA can",
        ),
        ("SAC", {"actions": "multi_discrete"}, {}, "SAC cannot take .* PPO, APPO and IMPALA can"),
        ("SAC", {}, {"model": LSTM}, "SAC cannot train a recurrent policy"),
    ],
)
def test_algorithm_that_cannot_names_those_that_can(bench, run, env_config, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Spaces, run, env_config=env_config, **config)
