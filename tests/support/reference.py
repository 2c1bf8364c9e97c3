"""What a live algorithm does in its real env, seen from the env's side."""

import collections
import copy

import numpy as np
import tree

from sagemaker_rl.envs.adapter import SOLO


def assert_same_actions(trainer, policies):
    """Takes one policy, or one for each agent. Returns the actions."""
    actions = []
    for episode in rllib_episodes(trainer, steps=36):
        for agent, played in episode.items():
            policy = policies[agent] if isinstance(policies, dict) else policies
            policy.reset()
            for observation, expected in played:
                mask = observation.get("action_mask") if isinstance(observation, dict) else None
                if mask is not None and not np.any(mask):  # Training takes that as all ones.
                    observation = observation | {"action_mask": np.ones_like(mask)}
                actions.append(policy.act(observation))
                assert_close(actions[-1], expected)
    return actions


def assert_close(action, expected):
    tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=1e-4), action, expected
    )


def rllib_episodes(trainer, steps):
    """Episodes of at least `steps` in all.

    Each maps an agent to its (raw observation, env action) pairs.
    """
    runner = trainer.algorithm.env_runner
    # An asynchronous learner has moved on since the checkpoint was taken.
    for policy in trainer.spec.algorithm_spec.policies:
        module = (
            runner.module[policy] if trainer.spec.algorithm_spec.is_multi_agent else runner.module
        )
        module.restore_from_path(trainer.saved.folder / "learner_group/learner/rl_module" / policy)
    for connector in runner._env_to_module.connectors:
        connector._update = False
    adapter = runner.env.unwrapped.envs[0].unwrapped.checked.adapter
    episodes = []
    latest = {}
    reset = adapter._reset
    step = adapter._step
    play = adapter.play

    def note(result):
        latest.update(copy.deepcopy(result.observations))
        return result

    def spy_reset(seed):
        episodes.append(collections.defaultdict(list))
        return note(reset(seed))

    def spy_step(actions):
        for agent, action in actions.items():
            episodes[-1][agent].append((latest[agent], action))
        return note(step(actions))

    def spy_play(action):
        episodes[-1][SOLO].append((latest[SOLO], action))
        result = play(action)
        latest[SOLO] = copy.deepcopy(result[0])
        return result

    adapter._reset = spy_reset
    adapter._step = spy_step
    adapter.play = spy_play
    while sum(max(map(len, episode.values()), default=0) for episode in episodes) < steps:
        runner.sample(num_episodes=1, explore=False)
    adapter._reset = reset
    adapter._step = step
    adapter.play = play
    return [episode for episode in episodes if episode]
