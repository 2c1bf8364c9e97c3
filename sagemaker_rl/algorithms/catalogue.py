"""Every algorithm that `run` can name, and the classes that it is made of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from ray.rllib.algorithms.appo import APPO
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.impala import IMPALA
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.sac import SAC

from sagemaker_rl.algorithms import (
    a2c,
    acer,
    bcq,
    cql,
    dqn,
    marwil,
    nec,
    ppo,
    qrdqn,
    rainbow,
    sac,
    td3,
)
from sagemaker_rl.algorithms.engine.runner import DQNRunner, PPORunner, SACRunner
from sagemaker_rl.algorithms.networks import modules


class FastParts(NamedTuple):
    algorithm: type
    runner: type
    learner: type


@dataclass(frozen=True)
class Entry:
    cls: Any
    family: str
    """The one of RLlib's algorithms that it is, or is built on."""
    module: type
    fast: FastParts | None = None
    action_kinds: tuple[str, ...] = ()
    """Empty for any action space."""

    @property
    def has_stock_path(self) -> bool:
        return self.fast is None or self.fast.algorithm is not self.cls


def _own(
    cls: type, family: str, module: type, runner: type, learner: type, *action_kinds: str
) -> Entry:
    return Entry(cls, family, module, FastParts(cls, runner, learner), action_kinds)


CATALOGUE = {
    "PPO": Entry(
        PPO, "PPO", modules.PPOModule, FastParts(ppo.FastPPO, PPORunner, ppo.FastPPOLearner)
    ),
    "DQN": Entry(
        DQN,
        "DQN",
        modules.DQNModule,
        FastParts(dqn.FastDQN, DQNRunner, dqn.FastDQNLearner),
        ("discrete",),
    ),
    "SAC": Entry(
        SAC,
        "SAC",
        modules.SACModule,
        FastParts(sac.FastSAC, SACRunner, sac.FastSACLearner),
        ("discrete", "box"),
    ),
    "APPO": Entry(APPO, "APPO", modules.APPOModule),
    "IMPALA": Entry(IMPALA, "IMPALA", modules.PPOModule),
    "A2C": _own(a2c.A2C, "PPO", modules.PPOModule, PPORunner, a2c.A2CLearner),
    "PG": _own(a2c.PG, "PPO", modules.PPOModule, PPORunner, a2c.A2CLearner),
    "ACER": _own(acer.ACER, "PPO", acer.ACERModule, PPORunner, acer.ACERLearner, "discrete"),
    "Rainbow": _own(
        rainbow.Rainbow, "DQN", modules.DQNModule, DQNRunner, dqn.FastDQNLearner, "discrete"
    ),
    "QRDQN": _own(qrdqn.QRDQN, "DQN", qrdqn.QRDQNModule, DQNRunner, qrdqn.QRDQNLearner, "discrete"),
    "NEC": _own(nec.NEC, "DQN", nec.NECModule, nec.NECRunner, nec.NECLearner, "discrete"),
    "TD3": _own(td3.TD3, "SAC", td3.TD3Module, td3.TD3Runner, td3.TD3Learner, "box"),
    "DDPG": _own(td3.DDPG, "SAC", td3.TD3Module, td3.TD3Runner, td3.TD3Learner, "box"),
    "BC": _own(marwil.BC, "PPO", modules.PPOModule, PPORunner, marwil.MARWILLearner),
    "MARWIL": _own(marwil.MARWIL, "PPO", modules.PPOModule, PPORunner, marwil.MARWILLearner),
    "BCQ": _own(bcq.BCQ, "DQN", bcq.BCQModule, DQNRunner, bcq.BCQLearner, "discrete"),
    "CQL": _own(cql.CQL, "SAC", cql.CQLModule, SACRunner, cql.CQLLearner, "box"),
}
PARALLEL_FORMS = {"A3C": "A2C", "APEX": "DQN", "APEX_DDPG": "DDPG"}
"""Asynchronous algorithms, and the synchronous one that runs with parallel runners in the place of
each.
"""
