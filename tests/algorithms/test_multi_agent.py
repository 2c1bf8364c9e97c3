import pytest
import toy_agents
from bench import layer_widths, learner_of
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv
from reference import assert_same_actions

from sagemaker_rl import load_policy
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.evaluation import evaluate

BY_KIND = {
    "policies": {"walker", "flyer"},
    "policy_mapping_fn": lambda agent, episode, **_: agent.split("_")[0],
}
LSTM = {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
OLD_BLOCK = {
    "policies": {
        "first": (None, *toy_agents.Old.SPACES, {}),
        "second": (None, *toy_agents.Old.SPACES, {"gamma": 0.5, "model": {"fcnet_hiddens": [3]}}),
    },
    "policy_mapping_fn": lambda agent: ["first", "second"][agent],
}


@pytest.mark.parametrize(
    ("make", "run", "config", "rewards"),
    [
        (
            toy_agents.Parallel,
            "PPO",
            {**BY_KIND, "observation_filter": "MeanStdFilter"},
            {"flyer": 6, "walker": 9},
        ),
        (
            toy_agents.Parallel,
            "PPO",
            {**BY_KIND, "model": LSTM, "num_envs_per_worker": 2},
            {"flyer": 6, "walker": 9},
        ),
        (toy_agents.Parallel, "SAC", {}, {"walker_0": 6, "walker_1": 3, "flyer": 6}),
        (
            lambda: ParallelPettingZooEnv(toy_agents.Parallel()),
            "APPO",
            BY_KIND,
            {"flyer": 6, "walker": 9},
        ),
        (toy_agents.Turns, "PPO", {}, {"shared_policy": 6}),
        (
            lambda: PettingZooEnv(toy_agents.Turns()),
            "DQN",
            {"policies": ["white", "black"]},
            {"white": 3, "black": 3},
        ),
        (toy_agents.Old, "PPO", {"multiagent": OLD_BLOCK}, {"first": 5, "second": 4}),
    ],
)
def test_each_policy_is_exported_and_they_play_together(bench, make, run, config, rewards):
    trainer = bench.trained(make, run, **config)
    model = bench.publish(trainer)
    assert set(trainer.row["learners"]) == set(rewards)
    assert trainer.row["episode_reward_mean"] == sum(rewards.values())
    expected_files = (
        {f"policies/{name}.onnx" for name in rewards} if len(rewards) > 1 else {"policy.onnx"}
    )
    assert {path.relative_to(model).as_posix() for path in model.rglob("*.onnx")} == expected_files
    agents = trainer.spec.algorithm_spec.agent_policies
    assert_same_actions(
        trainer, {agent: load_policy(model, policy) for agent, policy in agents.items()}
    )
    played = evaluate(model, env=make, episodes=1, seed=0)
    assert played.policy_rewards == {policy: [reward] for policy, reward in rewards.items()}


@pytest.mark.slow
def test_a_policys_own_settings_take_effect_with_a_remote_worker(bench):
    trainer = bench.trained(
        toy_agents.Old, multiagent=OLD_BLOCK, num_workers=1, observation_filter="MeanStdFilter"
    )
    learner = learner_of(trainer)
    assert [layer_widths(learner.module[name].encoder)[0] for name in ("first", "second")] == [
        16,
        3,
    ]
    assert learner.config.get_config_for_module("second").gamma == 0.5
    with pytest.raises(InputError, match="Name one of: first, second"):
        load_policy(bench.publish(trainer))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"policies": ["all"]}, "Map agents with different spaces to different policies"),
        (
            {**BY_KIND, "policies": ["walker", "flier"]},
            "maps the agent 'flyer' to 'flyer'.*Did you mean 'flier'",
        ),
    ],
)
def test_impossible_mapping_is_refused(bench, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(toy_agents.Parallel, **config)


def test_a_policys_own_gamma_shapes_its_targets_and_what_cannot_differ_is_dropped(bench):
    own = {"gamma": 0.0, "observation_filter": "MeanStdFilter"}
    policies = {
        "first": (None, *toy_agents.Old.SPACES, {}),
        "second": (None, *toy_agents.Old.SPACES, own),
    }
    trainer = bench.trainer(
        toy_agents.Old, multiagent={**OLD_BLOCK, "policies": policies}, gamma=1.0
    )
    learner = learner_of(trainer)
    episodes = trainer.algorithm.env_runner.sample(num_episodes=1)
    batch = learner._learner_connector(rl_module=learner.module, batch={}, episodes=episodes)
    assert [batch[name]["value_targets"][0].item() for name in policies] == pytest.approx(
        [5, 1], abs=1e-5
    )
    assert "Dropped `observation_filter` of the policy 'second'" in "".join(
        trainer.spec.plan.notices
    )
