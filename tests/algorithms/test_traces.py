"""Each algorithm's first seeded updates match a stored trace. `make traces` rewrites the traces."""

import json
import os

import gymnasium
import jobs
import numpy as np
import pytest
from logged_toys import record_noise

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.model.loading import load_model

TRACES = jobs.FIXTURES / "traces"
# A few updates grow the rounding of another CPU to about 1e-5. A changed loss or draw moves a trace
# by far more.
TOLERANCE = {"rtol": 2e-3, "atol": 2e-4}
ITERATIONS = 2
KEPT_ACTIONS = 24
PROBES = np.float32([[-1, 0.5], [0, 0], [0.3, -0.8], [1, 1]])
ON_POLICY = {"train_batch_size": 24}
OFF_POLICY = {
    "learning_starts": 16,
    "timesteps_per_iteration": 24,
    "train_batch_size": 8,
    "rollout_fragment_length": 4,
}
LOGGED = {"timesteps_per_iteration": 32, "train_batch_size": 16, "holdout_fraction": 0}
SETTINGS = {
    "PPO": {**ON_POLICY, "minibatch_size": 12, "num_epochs": 2},
    **dict.fromkeys(("A2C", "PG"), ON_POLICY | {"timesteps_per_iteration": 24}),
    "ACER": ON_POLICY | {"timesteps_per_iteration": 24, "replay_start": 24},
    **dict.fromkeys(("DQN", "Rainbow", "QRDQN", "NEC", "SAC", "TD3", "DDPG"), OFF_POLICY),
    **dict.fromkeys(("BC", "MARWIL", "BCQ", "CQL"), LOGGED),
}
ASYNCHRONOUS = {"APPO", "IMPALA"}
"""Their learner is a thread, so a seed does not repeat them."""


class Choosing(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Discrete(3)
    actions = []

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, {}

    def step(self, action):
        Choosing.actions.append(float(np.sum(action)))
        reward = -abs(float(np.sum(action)) - 1 - float(self.seen[0]))
        self.t = self.t + 1
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, reward, bool(self.seen[1] > 0.8), self.t == 6, {}


class Steering(Choosing):
    action_space = gymnasium.spaces.Box(-1, 3, (1,), np.float32)


def cases():
    for run, entry in CATALOGUE.items():
        if run not in ASYNCHRONOUS:
            env = Steering if entry.family == "SAC" else Choosing
            yield pytest.param(run, env, "auto", id=run)
            if entry.has_stock_path:
                yield pytest.param(run, env, False, id=f"{run}-stock")
    yield pytest.param("PPO", Steering, "auto", id="PPO-continuous")


def trace_of(bench, run, env):
    config = SETTINGS[run] | {"lr": 0.01, "model": {"fcnet_hiddens": [8]}}
    if SETTINGS[run] is LOGGED:
        config["logged_data"] = str(record_noise(bench.folder / "log", env))
    trainer = bench.trainer(env, run, **config)
    Choosing.actions.clear()
    trace = {}
    for _ in range(ITERATIONS):
        trainer.iterate()
        for key in (
            "total_loss",
            "policy_loss",
            "vf_loss",
            "qf_loss",
            "entropy",
            "num_steps_trained",
        ):
            if key in trainer.row:
                trace.setdefault(key, []).append(trainer.row[key])
    trace["last_actions"] = Choosing.actions[-KEPT_ACTIONS:]
    served = load_model(bench.publish(trainer)).graph(None).run([PROBES], None, None)
    trace["served"] = np.ravel(
        served.action_parts[0] if served.parameters is None else served.parameters
    ).tolist()
    return trace


@pytest.mark.parametrize(("run", "env", "fast"), list(cases()))
def test_it_follows_its_trace(bench, request, run, env, fast):
    bench.fast = fast
    trace = trace_of(bench, run, env)
    file = TRACES / f"{request.node.callspec.id}.json"
    assert trace["num_steps_trained"][-1] > 0
    if os.environ.get("REWRITE_TRACES"):
        lines = [
            f'  "{key}": {[float(f"{value:.6g}") for value in values]}'
            for key, values in trace.items()
        ]
        file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    stored = json.loads(file.read_text())
    assert list(trace) == list(stored)
    for key, values in stored.items():
        np.testing.assert_allclose(trace[key], values, err_msg=key, **TOLERANCE)
