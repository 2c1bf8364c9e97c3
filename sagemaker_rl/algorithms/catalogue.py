"""Every algorithm that `run` can name."""

from __future__ import annotations

from sagemaker_rl.algorithms import (
    a2c,
    acer,
    appo,
    bc,
    bcq,
    cql,
    ddpg,
    dqn,
    impala,
    marwil,
    nec,
    pg,
    ppo,
    qrdqn,
    rainbow,
    sac,
    td3,
)

_RECORDS = (
    ppo.RECORD,
    dqn.RECORD,
    sac.RECORD,
    appo.RECORD,
    impala.RECORD,
    a2c.RECORD,
    pg.RECORD,
    acer.RECORD,
    rainbow.RECORD,
    qrdqn.RECORD,
    nec.RECORD,
    td3.RECORD,
    ddpg.RECORD,
    bc.RECORD,
    marwil.RECORD,
    bcq.RECORD,
    cql.RECORD,
)
CATALOGUE = {record.name: record for record in _RECORDS}
PARALLEL_FORMS = {"A3C": "A2C", "APEX": "DQN", "APEX_DDPG": "DDPG"}
"""Asynchronous algorithms, and the synchronous one that runs with parallel runners for each."""
