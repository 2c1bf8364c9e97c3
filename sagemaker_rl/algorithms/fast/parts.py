"""The classes that stand in for RLlib's own on the fast path."""

from __future__ import annotations

from typing import NamedTuple

from sagemaker_rl.algorithms.fast import dqn, ppo, runner, sac


class Parts(NamedTuple):
    algorithm: type
    runner: type
    learner: type


FAST_PARTS = {
    "PPO": Parts(ppo.FastPPO, runner.PPORunner, ppo.FastPPOLearner),
    "DQN": Parts(dqn.FastDQN, runner.DQNRunner, dqn.FastDQNLearner),
    "SAC": Parts(sac.FastSAC, runner.SACRunner, sac.FastSACLearner),
}
