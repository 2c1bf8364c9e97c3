"""The replay buffers of the trials that run at once must fit into the host's memory together."""

import pytest
from toy_envs import Corridor

from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import replay_memory
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight


def test_only_as_many_count_as_the_cpus_and_the_job_let_run(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_memory, "memory_bytes", lambda: 2**30)

    def check(cpus, **training):
        config = {"buffer_size": 1_200_000, "model": {"fcnet_hiddens": [4]}}
        training |= {"env": Corridor, "run": "DQN", "config": config}
        plan = make_plan({"training": training}, {}, cpus)
        return Preflight(Room(cpus, 0), tmp_path, tmp_path, trials=6).check(0, plan, None)

    with pytest.raises(UserError, match=r"each of the 6 trials .* or `max_concurrent_trials`"):
        check(cpus=8)
    assert check(cpus=8, max_concurrent_trials=3).index == check(cpus=2).index == 0
