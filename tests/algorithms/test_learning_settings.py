"""Settings that RLlib gives no effect or the wrong one, and the count that says whether anything
was learned.
"""

import time

import numpy as np
import pytest
import torch
from bench import learner_of
from scored_envs import Course, TwoCourses
from toy_envs import Corridor

from sagemaker_rl.cluster import interruption
from sagemaker_rl.errors import SettingError
from sagemaker_rl.experience.batch import DEFAULT_POLICY

AGENTS = {"policies": ["near", "far"]}
OVERRIDES = "algorithm_config_overrides_per_module"


def weights_of(module):
    return torch.cat([parameter.detach().ravel() for parameter in module.parameters()])


def updates_of(trainer, policy):
    ((_, optimizer),) = learner_of(trainer).get_optimizers_for_module(policy)
    return max(
        (int(state["step"]) for state in optimizer.state_dict()["state"].values()), default=0
    )


@pytest.mark.usefixtures("on_both_paths")
def test_without_a_critic_its_values_do_not_shape_the_policy(bench):
    policies = []
    for scale in (1, 100):
        trainer = bench.trainer(Course, use_critic=False)
        module = learner_of(trainer).module[DEFAULT_POLICY]
        for parameter in module.vf.parameters():
            parameter.data *= scale
        before = weights_of(module.pi)
        trainer.iterate()
        policies.append(weights_of(module.pi))
        assert trainer.row["learners"][DEFAULT_POLICY]["vf_explained_var"] == pytest.approx(
            0, abs=1e-4
        )
    assert torch.equal(*policies)
    assert not torch.equal(before, policies[1])


@pytest.mark.parametrize(
    ("run", "heads"),
    [("PPO", "pi vf"), ("APPO", "pi vf"), ("SAC", "pi qf qf_twin"), ("TD3", "pi qf target_pi")],
)
def test_head_initializers_take_effect(bench, run, heads):
    model = {
        "fcnet_hiddens": [8],
        "head_fcnet_hiddens": [4],
        "head_fcnet_bias_initializer": "zeros_",
    }
    model |= {
        "head_fcnet_kernel_initializer": "constant_",
        "head_fcnet_kernel_initializer_kwargs": {"val": 0.25},
    }
    module = learner_of(bench.trainer(Course, run, model=model, env_config={"real": True})).module[
        DEFAULT_POLICY
    ]
    for head in heads.split():
        for name, parameter in getattr(module, head).named_parameters():
            assert parameter.unique().tolist() == [0.25 if name.endswith("weight") else 0]


def five_epochs(trainer):
    """Of 120 steps, 40 at a time. RLlib's own learner adds 12 rows for the episodes' ends."""
    return 15 if trainer.spec.algorithm_spec.is_fast else 17


def test_the_only_policys_own_settings_take_effect(bench):
    own = {"lr": 0.125, "num_sgd_iter": 5}
    trainer = bench.trained(Corridor, policies={DEFAULT_POLICY: (None, None, None, own)})
    assert learner_of(trainer).get_optimizer().param_groups[0]["lr"] == 0.125
    assert updates_of(trainer, DEFAULT_POLICY) == five_epochs(trainer)


@pytest.mark.usefixtures("on_both_paths")
def test_the_only_policy_has_its_own_epochs_in_the_overrides(bench):
    trainer = bench.trained(Corridor, **{OVERRIDES: {DEFAULT_POLICY: {"num_epochs": 5}}})
    assert updates_of(trainer, DEFAULT_POLICY) == five_epochs(trainer)


@pytest.mark.usefixtures("on_both_paths")
def test_a_policy_has_its_own_epochs_beside_its_own_rate(bench):
    policies = {"near": (None, None, None, {"lr": 0.125}), "far": (None, None, None, {})}
    trainer = bench.trained(
        TwoCourses, policies=policies, minibatch_size=42, **{OVERRIDES: {"near": {"num_epochs": 5}}}
    )
    assert [updates_of(trainer, name) for name in policies] == [15, 6]
    assert learner_of(trainer).get_optimizer("near").param_groups[0]["lr"] == 0.125
    assert all("total_loss" in trainer.row["learners"][name] for name in policies)


@pytest.mark.slow
def test_policies_to_train_may_be_one_name(bench):
    trainer = bench.trained(TwoCourses, policies_to_train="far", **AGENTS)
    assert (updates_of(trainer, "near"), updates_of(trainer, "far") > 0) == (0, True)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"policies_to_train": []}, "nothing would learn. Choose from: far, near"),
        (
            {"policies_to_train": ["nearr"]},
            "names 'nearr', which is no policy. Did you mean 'near'",
        ),
        ({"policies_to_train": 5}, "must be a policy's name"),
        (
            {OVERRIDES: {"farr": {"lr": 0.1}}},
            "names 'farr', which is no policy. Did you mean 'far'",
        ),
        ({OVERRIDES: {"far": 0.1}}, "must have a dictionary of settings for 'far'"),
    ],
)
def test_a_setting_that_names_no_policy_is_refused(bench, config, message):
    with pytest.raises(SettingError, match=message):
        bench.spec(TwoCourses, **AGENTS, **config)


def test_an_override_that_no_learner_reads_gets_a_warning(bench):
    config = {OVERRIDES: {"near": {"train_batch_size": 7, "lambda_": 0.5}}}
    notices = "\n".join(bench.spec(TwoCourses, **AGENTS, **config).plan.notices)
    assert "`train_batch_size` of the policy 'near'" in notices
    assert "lambda" not in notices


def test_log_sys_usage_reports_the_machines_load(bench):
    trainer = bench.trainer(Corridor, log_sys_usage=True)
    time.sleep(0.1)
    trainer.iterate()
    assert 0 < trainer.row["perf"]["ram_util_percent"] < 100


@pytest.mark.parametrize(
    ("env", "run", "config"),
    [
        (Course, "DQN", {}),
        (Course, "DQN", {"num_envs_per_worker": 2, "rollout_fragment_length": 7}),
        (Course, "DQN", {"prioritized_replay": False}),
        (Course, "SAC", {}),
    ],
)
@pytest.mark.slow
def test_rllibs_buffer_may_be_shorter_than_an_episode(bench, env, run, config):
    trainer = bench.trained(
        env, run, iterations=2, launcher={"fast": False}, buffer_size=4, **config
    )
    assert trainer.row["num_steps_trained"] > 0
    assert 0 < sum(map(len, trainer.algorithm.local_replay_buffer.episodes)) <= 4


@pytest.mark.slow
def test_a_buffer_too_small_for_several_agents_is_named_as_the_cause(bench):
    stock = {"launcher": {"fast": False}, **AGENTS}
    with pytest.raises(SettingError, match="smaller than a batch"):
        bench.spec(TwoCourses, "DQN", buffer_size=4, **stock)
    with pytest.raises(SettingError, match="do not fit into a replay buffer of 32 steps"):
        bench.trained(
            TwoCourses, "DQN", iterations=3, buffer_size=32, env_config={"length": 500}, **stock
        )


@pytest.mark.slow
def test_rllibs_buffer_must_have_room_for_n_steps(bench):
    config = {"launcher": {"fast": False}, "n_step": 3, "rollout_fragment_length": 7}
    with pytest.raises(SettingError, match="Set `buffer_size` to 12 or more"):
        bench.spec(Course, "DQN", buffer_size=4, **config)
    assert (
        bench.trained(Course, "DQN", iterations=2, buffer_size=12, **config).row[
            "num_steps_trained"
        ]
        > 0
    )


@pytest.mark.parametrize(
    ("run", "fast"), [("DQN", True), ("DQN", False), ("SAC", True), ("NEC", True)]
)
@pytest.mark.slow
def test_no_step_counts_as_trained_before_the_first_update(bench, tmp_path, run, fast):
    config = {
        "folder": tmp_path / "job",
        "launcher": {"fast": fast},
        "env_config": {"real": run == "SAC"},
    }
    counts = []
    for learning_starts in (1000, 1000, 30, 1000):
        trainer = bench.trained(Course, run, learning_starts=learning_starts, **config)
        counts.append(trainer.row["num_steps_trained"])
        trainer.save()
    assert counts[0] == counts[1] == 0 < counts[2] == counts[3]


@pytest.mark.parametrize("run", ["APPO", "IMPALA"])
@pytest.mark.slow
def test_a_learner_in_the_background_counts_its_first_update_and_rests_between_iterations(
    bench, run
):
    trainer = bench.trained(Corridor, run, timesteps_per_iteration=100)
    assert trainer.row["num_steps_trained"] > 0
    module = learner_of(trainer).module[DEFAULT_POLICY]
    before = weights_of(module), updates_of(trainer, DEFAULT_POLICY)
    time.sleep(0.2)
    assert torch.equal(before[0], weights_of(module))
    for _ in range(12):
        trainer.iterate()
    assert updates_of(trainer, DEFAULT_POLICY) > before[1]
    assert np.isfinite(trainer.row["policy_loss"])


def test_updates_count_when_a_stop_breaks_the_first_iteration_off(bench, monkeypatch):
    trainer = bench.trainer(Corridor, launcher={"fast": False})

    def stop_after_an_update():
        if updates_of(trainer, DEFAULT_POLICY):
            raise KeyboardInterrupt

    monkeypatch.setattr(interruption, "safe_point", stop_after_an_update)
    assert (
        trainer.iterate()["learners"]["__all_modules__"]["num_module_steps_trained_lifetime"] == 40
    )
