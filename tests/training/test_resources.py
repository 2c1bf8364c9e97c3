import re

import pytest
from toy_envs import Corridor, Spaces

from sagemaker_rl.errors import NotFiniteFault, UserError
from sagemaker_rl.job import host_limits
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room


@pytest.mark.parametrize(
    ("config", "workers", "evaluators"),
    [
        ({"num_workers": 3}, 3, 0),
        ({"num_workers": 31, "rollout_fragment_length": 4}, 4, 0),
        ({"num_workers": 9, "num_cpus_per_worker": 2}, 2, 0),
        ({"num_workers": 9, "num_cpus_per_worker": 0.5}, 8, 0),
        ({"num_workers": 9, "evaluation_num_workers": 1, "evaluation_interval": 1}, 3, 1),
        ({"num_workers": 9, "num_learners": 2}, 2, 0),
    ],
)
def test_too_many_workers_are_scaled_down_to_a_placement_that_fits(
    bench, config, workers, evaluators
):
    spec = bench.spec(Corridor, host=Room(4, 0), **config).algorithm_spec
    placement = spec.placement
    assert placement.num_env_runners == workers
    assert placement.evaluation_num_env_runners == evaluators
    assert resources.resource_request(spec.plan, placement).required_resources["CPU"] <= 5
    assert ("Scaled" in "".join(placement.notices)) == (workers != config["num_workers"])
    assert spec.plan.option("num_env_runners") == config["num_workers"]
    assert spec.effective_plan.option("num_env_runners") == workers


def test_what_we_choose_is_not_taken_for_the_users_setting(bench):
    spec = bench.spec("CartPole-v1", host=Room(8, 0), bare=True).algorithm_spec
    path = ("training", "config", "num_env_runners")
    assert spec.effective_plan.get(*path) == 7
    assert spec.effective_plan.settings[path].source == "suited to the machine"
    assert not spec.effective_plan.is_set_by_user(*path)


@pytest.mark.parametrize(
    ("run", "config", "message"),
    [
        (
            "PPO",
            {"num_workers": 1, "num_cpus_per_worker": 64},
            r"asks for 64 CPUs .* but this host has 2\.",
        ),
        ("PPO", {"num_gpus": 1}, re.escape("asks for 1 GPU(s), but this host has 0.")),
        ("PPO", {"num_learners": 5}, "ask for 6 CPUs, but this host has 2"),
        (
            "PPO",
            {"num_workers": 1, "custom_resources_per_worker": {"TPU": 1}},
            "this host has 0 of them",
        ),
        (
            "DQN",
            {"buffer_size": 10**10},
            r"10,000,000,000 steps needs about [\d,.]+ GiB .* this host has [\d.]+ GiB",
        ),
    ],
)
def test_what_cannot_fit_is_refused_with_both_numbers(bench, run, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Corridor, run, **config)


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        (
            "0::/job/inner",
            {
                "job/cpu.max": "50000 100000",
                "job/inner/cpu.max": "max 100000",
                "job/memory.max": "999",
            },
        ),
        (
            "4:cpu,cpuacct:/gone\n5:memory:/gone",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "999",
            },
        ),
    ],
)
def test_cgroup_limits_count(tmp_path, monkeypatch, own, limits):
    for name, content in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(host_limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_limits, "_OWN_CGROUPS", tmp_path / "own")
    assert (host_limits.cpu_count(), host_limits.memory_bytes()) == (1, 999)


@pytest.mark.usefixtures("on_both_paths")
def test_nan_action_and_nan_weights_are_named_and_not_saved(bench):
    trainer = bench.trained(Spaces, env_config={"actions": "uneven"})
    for module in (
        trainer.algorithm.get_module(),
        trainer.algorithm.learner_group._learner.module["default_policy"],
    ):
        module.pi.net.mlp[0].bias.data[0] = float("nan")
    with pytest.raises(
        NotFiniteFault, match=r"weights default_policy/pi\.net\.mlp\.0\.bias became NaN by step 120"
    ):
        trainer.save()
    with pytest.raises((RuntimeError, NotFiniteFault)) as raised:
        trainer.iterate()
    cause = raised.value.__cause__ or raised.value  # RLlib's own runner wraps it.
    assert re.match(r"The policy chose NaN or infinity as its action for step \d+ ", str(cause))
    assert trainer.spec.store.latest() is None


def test_fragments_that_do_not_add_up_to_the_batch_are_dropped_with_a_notice(bench):
    trainer = bench.trained(Corridor, sample_batch_size=200, train_batch_size=300)
    assert trainer.row["timesteps_total"] == 300
    assert (
        "fragments of 200 from 1 worker(s) do not add up"
        in trainer.spec.algorithm_spec.placement.notices[0]
    )
