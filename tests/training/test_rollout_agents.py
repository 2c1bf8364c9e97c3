"""Rollout workers that play several agents."""

import numpy as np
import pytest
from known_envs import Cue, Cues
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from toy_agents import Relay, Road
from train_duel import Copycat, Duel, swapping_sides

from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.experience.batch import Batch


def learned_from(trainer):
    """A list that fills with the batches that the trainer's feed hands on."""
    batches = []
    collect = trainer.algorithm.feed.collect

    def noted(steps):
        batches.extend(new := collect(steps))
        return new

    trainer.algorithm.feed.collect = noted
    return batches


@pytest.mark.parametrize(
    ("algorithm", "config"),
    [("PPO", {"batch_mode": "complete_episodes"}), ("DQN", {"rollout_fragment_length": 4})],
)
def test_a_reward_goes_to_the_last_action_in_a_game_of_turns(run, algorithm, config):
    trainer = run.trainer(Relay, algorithm, policies=["a", "b", "c"], **config)
    batches = learned_from(trainer)
    run.worker(Relay)
    trainer.iterate()
    assert run.end() == [0]
    expected = {"a": [1 + 2 + 3, 4], "b": [2 + 3 + 4, 5 + 6], "c": [3 + 4 + 5, 6]}
    whole = Batch.joined(batches).by_episode()
    assert whole.env_steps == trainer.row["timesteps_total"]
    for policy, rewards in expected.items():
        own = whole.by_policy[policy]
        ended = own.of_fragments(np.flatnonzero(own.terminated | own.truncated))
        assert len(ended.lengths) >= whole.env_steps // 6 - 2
        assert ended.rewards.tolist() == rewards * len(ended.lengths)
        assert trainer.row["policy_returns"][policy] == sum(rewards)
    assert (trainer.row["episode_reward_mean"], trainer.row["episode_len_mean"]) == (48, 6)


def test_agents_under_new_ids_get_their_kinds_policy(run):
    trainer = run.trainer(
        Road,
        gamma=0.1,
        env_config={"kinds": ["car", "bus"]},
        policies=["car", "bus"],
        policy_mapping_fn=lambda agent: agent.partition("_")[0],
    )
    run.worker(Road)
    run.worker(Road)
    for _ in range(6):
        trainer.iterate()
    assert run.end() == [0, 0]
    assert evaluate(run.bench.publish(trainer), env=Road, seed=0).rewards == [18] * 10


def test_a_batch_may_be_counted_in_the_agents_steps(run):
    trainer = run.trainer(Cues, count_steps_by="agent_steps", train_batch_size=400)
    batches = learned_from(trainer)
    run.worker(Cues)
    trainer.iterate()
    assert [(batch.agent_steps, batch.env_steps) for batch in batches] == [(400, 200)]


@pytest.mark.parametrize(
    ("env", "record", "message"),
    [(Cue, False, "the trainer expects several"), (Cues, True, "Leave --record out")],
)
def test_a_worker_refuses_what_it_cannot_play(run, tmp_path, env, record, message):
    trainer = run.trainer(Cues)
    failing = run.worker(env, record=tmp_path / "data" if record else None)
    run.worker(Cues)
    trainer.iterate()
    with pytest.raises(UserError, match=message):
        failing.result(20)
    run.workers.remove(failing)


SCRIPTED = {"learner": RLModuleSpec(), "opponent": RLModuleSpec(module_class=Copycat)}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"policy_mapping_fn": swapping_sides}, "changes from episode to episode"),
        ({"policy_mapping_fn": lambda agent: "learner"}, "played by the policy 'opponent'"),
        (
            {
                "policy_mapping_fn": lambda agent: "learner",
                "rl_module_spec": MultiRLModuleSpec(rl_module_specs=SCRIPTED),
            },
            "'opponent' is scripted",
        ),
    ],
)
def test_what_needs_the_scripts_code_is_refused(bench, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Duel, launcher={"rollout_workers": 1}, policies=list(SCRIPTED), **config)
