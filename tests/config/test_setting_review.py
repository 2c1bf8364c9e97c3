"""Notices for settings that cannot matter, refusals of nonsense, and limits that cannot
be reached.
"""

import re
import runpy

import gymnasium
import jobs
import pytest
import toy_agents
from logged_toys import write_detour
from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from toy_envs import Corridor, Spaces
from toy_models import GruModel

from sagemaker_rl.config.layer import SCRIPT, Layer
from sagemaker_rl.config.merge import extend
from sagemaker_rl.config.plan import Score
from sagemaker_rl.config.presets import all_presets
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.errors import UserError
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import preflight
from sagemaker_rl.training.prepare.experiment_dict import make_plan, tune_experiment
from sagemaker_rl.training.prepare.sweep import trial_plans
from sagemaker_rl.training.trials.script_runs_tune import ScriptRunsTune

REAL = {"env_config": {"actions": "uneven"}}
IMAGE = {"env_config": {"observations": "image"}}
EVALUATES = {"evaluation_interval": 1}


@pytest.fixture
def remarks(tmp_path, monkeypatch):
    """The notices and warnings of a plan's checks."""
    monkeypatch.setattr(preflight, "_rehearse_export", lambda *_: {})

    def remarks(plan, host=None):
        notices = (
            preflight.Preflight(host or Room(2, 0), tmp_path, tmp_path)
            .check(0, plan, None)
            .plan.notices
        )
        return [notice for notice in notices if notice.startswith(("Dropped", "Warning"))]

    return remarks


def plan_of(run="PPO", config=None, hyperparameters=None, env=Spaces, **training):
    experiment = {"training": {"env": env, "run": run, "config": config or {}, **training}}
    return make_plan(
        experiment,
        {f"rl.training.{key}": value for key, value in (hyperparameters or {}).items()},
        2,
    )


@pytest.mark.parametrize(
    ("run", "key", "value", "reason", "off", "on"),
    [
        ("PPO", "model.max_seq_len", 5, "only with `use_lstm`", {}, {"model": {"use_lstm": True}}),
        (
            "PPO",
            "model.max_seq_len",
            5,
            "only with `use_lstm`",
            {},
            {"model": {"custom_model": GruModel}},
        ),
        ("DQN", "burn_in_len", 2, "only with `use_lstm`", {}, {"model": {"use_lstm": True}}),
        ("PPO", "model.conv_activation", "tanh", "holds no image", {}, IMAGE),
        ("PPO", "model.fcnet_activation", "relu", "images go through", IMAGE, {}),
        ("DQN", "model.post_fcnet_activation", "tanh", "head_fcnet_hiddens", {}, {"hiddens": [4]}),
        ("PPO", "model.log_std_clip_param", 2, "is a Box", {}, REAL),
        (
            "PPO",
            "model.use_lstm",
            True,
            "`custom_model` takes",
            {"model": {"custom_model": GruModel}},
            {},
        ),
        ("SAC", "model.fusionnet_hiddens", [4], "real-valued actions", {}, REAL),
        ("PPO", "kl_coeff", 0.2, "`use_kl_loss`, which is off", {"use_kl_loss": False}, {}),
        ("PPO", "lambda", 0.5, "`use_gae`, which is off", {"use_gae": False}, {}),
        ("PPO", "grad_clip_by", "norm", "`grad_clip`, which is off", {}, {"grad_clip": 1}),
        ("DQN", "v_min", 20, "`num_atoms` is above 1", {}, {"num_atoms": 3, "v_max": 30}),
        ("DQN", "td_error_loss_fn", "mse", "cross-entropy", {"num_atoms": 3}, {}),
        ("DQN", "sigma0", 0.1, "`noisy`, which is off", {}, {"noisy": True}),
        ("DQN", "prioritized_replay_alpha", 0.0, "is uniform", {"prioritized_replay": False}, {}),
        ("DQN", "epsilon_timesteps", 50, "epsilon is constant", {"noisy": True}, {}),
        (
            "DDPG",
            "exploration_config.stddev",
            0.3,
            "is 'gaussian'",
            REAL,
            {**REAL, "noise_type": "gaussian"},
        ),
        (
            "DDPG",
            "target_noise",
            0.3,
            "`smooth_target_policy`",
            REAL,
            {**REAL, "smooth_target_policy": True},
        ),
        ("TD3", "ou_theta", 0.3, "is 'ou'", REAL, {**REAL, "noise_type": "ou"}),
        ("ACER", "replay_ratio", 2, "replay never starts", {"buffer_size": 500}, {}),
        ("PPO", "evaluation_num_episodes", 3, "`evaluation_interval` is not set", {}, EVALUATES),
        (
            "PPO",
            "evaluation_config.explore",
            False,
            "`evaluation_interval` is not set",
            {},
            EVALUATES,
        ),
        ("PPO", "num_gpus_per_env_runner", 1, "has none", {"num_workers": 0}, None),
        ("PPO", "num_cpus_per_worker", 0.5, "has none", {"num_workers": 0}, {"num_workers": 1}),
        ("ACER", "prioritized_replay", True, "ACER does not use it", {}, None),
        *[
            (
                "PPO",
                f"evaluation_config.{key}",
                value,
                "evaluation does not read it",
                EVALUATES,
                None,
            )
            for key, value in {
                **{
                    "lr": 0.1,
                    "gamma": 0.5,
                    "model.fcnet_hiddens": [3],
                    "observation_filter": "MeanStdFilter",
                },
                **{"evaluation_duration": 3, "num_workers": 1, "monitor": True},
            }.items()
        ],
    ],
)
def test_a_setting_gets_a_notice_only_while_it_cannot_matter(
    remarks, run, key, value, reason, off, on
):
    (notice,) = remarks(plan_of(run, off, {f"config.{key}": value}))
    assert notice.startswith(f"Dropped 'rl.training.config.{key}' (from a hyperparameter): ")
    assert reason in notice
    assert on is None or not remarks(plan_of(run, on, {f"config.{key}": value}))


@pytest.mark.parametrize(
    ("run", "loser", "winner"),
    [
        ("PPO", {"train_batch_size": 4000}, {"train_batch_size_per_learner": 256}),
        ("DQN", {"exploration_fraction": 0.5}, {"epsilon_timesteps": 100}),
        ("DQN", {"schedule_max_timesteps": 500}, {"epsilon_timesteps": 100}),
    ],
)
def test_of_two_names_in_one_layer_the_winner_is_named(remarks, run, loser, winner):
    (lost,) = loser
    (won,) = winner
    assert remarks(plan_of(run, loser | winner)) == [
        f"Dropped 'rl.training.config.{lost}' (from the script): `{won}` says the same thing, and "
        "wins."
    ]
    assert not remarks(plan_of(run, winner, {f"config.{lost}": loser[lost]}))


def test_the_order_of_a_score(remarks):
    assert "no `checkpoint_score_attr` is set" in remarks(plan_of(checkpoint_score_order="min"))[0]
    lowest = plan_of(checkpoint_score_attr="episode_len_mean", checkpoint_score_order="min")
    assert lowest.score == Score("episode_len_mean", higher_is_better=False)
    assert remarks(lowest) == []
    both = plan_of(checkpoint_score_attr="min-episode_len_mean", checkpoint_score_order="max")
    assert both.score == lowest.score
    assert (
        "the `min-` in 'rl.training.checkpoint_score_attr' (from the script) wins"
        in remarks(both)[0]
    )
    replaced = extend(
        both, Layer(SCRIPT, (((*TRAINING, "checkpoint_score_attr"), "episode_reward_mean"),))
    )
    assert replaced.score == Score("episode_reward_mean")


def test_a_dropped_setting_stays_in_what_checkpoints_store(tmp_path):
    plan = plan_of(config={"num_envs_per_worker": 1, "use_gae": False, "lambda": 0.5})
    assert (
        preflight.Preflight(Room(2, 0), tmp_path, tmp_path).check(0, plan, None).settings
        == plan.flat_json()
    )


def test_each_trial_of_a_sweep_is_judged_by_its_own_values(remarks):
    sweep = plan_of(config={"use_kl_loss": tune.grid_search([True, False]), "kl_coeff": 0.5})
    assert [len(remarks(trial)) for trial in trial_plans(sweep, seed=1)] == [0, 1]


def test_a_setting_matters_if_it_does_for_one_policy(remarks):
    def remarks_with(own):
        policies = {"walker": (None, None, None, {}), "flyer": (None, None, None, own)}
        shared = {"use_kl_loss": False, "kl_coeff": 0.5, "model": {"log_std_clip_param": 3}}
        config = {
            "policies": policies,
            "policy_mapping_fn": lambda agent: agent.partition("_")[0],
            **shared,
        }
        return remarks(plan_of(config=config, env=toy_agents.Parallel))

    assert not remarks_with({"use_kl_loss": True})
    shared, own = remarks_with({"model": {"max_seq_len": 4}})
    assert shared.startswith("Dropped 'rl.training.config.kl_coeff'")
    assert own == "Dropped `max_seq_len` of the policy 'flyer': it applies only with `use_lstm`."


def test_runners_that_other_hosts_will_bring_count(remarks):
    plan = plan_of("DQN", {"num_cpus_per_worker": 0.5})
    assert (len(remarks(plan)), remarks(plan, Room(2, 0, awaits_others=True))) == (1, [])


def test_a_setting_of_a_users_own_algorithm_is_not_taken_for_ours(remarks):
    class Config(PPOConfig):
        def __init__(self):
            super().__init__(Mine)
            self.ou_sigma = -1.0
            self.v_min = 5

    class Mine(PPO):
        get_default_config = staticmethod(Config)

    assert not remarks(
        plan_of(Mine, {"ou_sigma": -2.0, "v_min": 3, "learner_config_dict": {"a": 1}})
    )


def test_imitation_says_that_it_uses_no_rewards_and_plays_nothing(remarks, tmp_path):
    config = {
        "logged_data": str(write_detour(tmp_path / "log.csv", 50)),
        "clip_rewards": True,
        "explore": False,
    }
    assert [
        notice.split("'")[1].rpartition(".")[2]
        for notice in remarks(plan_of("BC", config, env=None))
    ] == [
        "explore",
        "clip_rewards",
    ]


@pytest.mark.parametrize(
    "run", ["PPO", "DQN", "SAC", "APPO", "IMPALA", "A3C", "APEX", "Rainbow", "ACER", "DDPG"]
)
def test_our_defaults_give_no_notice_even_when_a_script_hands_them_back(remarks, tmp_path, run):
    plan = plan_of(
        run,
        {
            "env_config": {
                "actions": "uneven" if run == "DDPG" else "discrete",
                "observations": "image",
            }
        },
    )
    config = tune_experiment(plan, "unused")["training"]["config"]
    assert not remarks(plan)
    assert not remarks(
        ScriptRunsTune(
            plan, Room(2, 0), tmp_path, tmp_path, tmp_path, earlier=None, job=None
        ).plan_for(config)
    )


@pytest.mark.parametrize("preset", all_presets().values(), ids=all_presets())
def test_a_preset_would_give_no_notice_as_a_script(remarks, preset):
    stop = {**preset.budget, **preset.training.get("stop", {})}
    assert not remarks(make_plan({"training": {**preset.training, "stop": stop}}, {}, 2))


def test_a_preset_is_not_blamed_for_what_the_user_switches_off(remarks):
    hyperparameters = {"rl.launcher.preset": "ppo-cartpole", "rl.training.config.use_gae": False}
    assert not remarks(make_plan({"training": {}}, hyperparameters, 2))


@pytest.mark.parametrize(
    "name", ["cartpole", "custom_model", "knapsack", "lunar_lander", "signalling"]
)
def test_an_example_gives_no_notice(remarks, name):
    (launcher_class,) = (
        value
        for value in runpy.run_path(jobs.ROOT / f"examples/{name}.py").values()
        if isinstance(value, type) and SageMakerRayLauncher in value.__bases__
    )
    launcher = object.__new__(launcher_class)
    launcher.num_cpus = 2
    launcher.register_env_creator()
    assert not remarks(make_plan(launcher.get_experiment_config(), {}, 2))


@pytest.mark.parametrize(
    ("run", "hyperparameters", "message"),
    [
        *[
            ("PPO", {"stop.training_iteration": n}, f"a whole number of 1 or more, not {n}")
            for n in (-5, 0, 1.5)
        ],
        ("PPO", {"stop.num_env_steps_sampled_lifetime": 0}, "must be a number above 0"),
        ("PPO", {"stop.time_total_s": -1}, "must be a number above 0"),
        ("PPO", {"stop": "[1, 2]"}, 'must be a dictionary such as {"timesteps_total": 100000}'),
        ("PPO", {"config.policy_mapping_fn": "abc"}, "must be a function or a class in the script"),
        (
            "PPO",
            {"config.custom_eval_function": "abc"},
            "must be a function or a class in the script",
        ),
        ("PPO", {"config.callbacks_on_train_result": "abc"}, "must be a function"),
        ("PPO", {"config.rl_module_spec": 5}, "must be an RLModuleSpec"),
        ("PPO", {"config.observation_space": 5}, "must be a Gymnasium space"),
        ("PPO", {"config.kl_coeff": "inf"}, "Its size must be 1e+30 at most."),
        ("PPO", {"config.vf_loss_coeff": "inf"}, "Its size must be 1e+30 at most."),
        ("PPO", {"config.model.conv_kernel_initializer": "banana"}, "Choose from: constant_, "),
        (
            "PPO",
            {"config.model.conv_filters": [16, 4, 2]},
            "must be a list of [channels, kernel, stride]",
        ),
        ("PPO", {"config.placement_strategy": "SPRED"}, "Did you mean 'SPREAD'?"),
        (
            "DQN",
            {"config.v_min": 5, "config.v_max": -5},
            "which is 5, must be below 'rl.training.config.v_max'",
        ),
        ("Rainbow", {"config.v_min": 10}, "must be below the default `v_max`, which is 10"),
        ("DQN", {"config.buffer_size": 1}, "must be a whole number of 2 or more"),
        ("DQN", {"config.prioritized_replay_beta": 50}, "must be a number from 0 to 1"),
        *[
            ("SAC", {"config.n_step": steps}, "a rising range such as [1, 5]")
            for steps in ([5, 1], [3, 3], [1, 2, 3])
        ],
        (
            "NEC",
            {"config.memory_size": 10},
            "the default `num_neighbors`, which is 20, cannot be above",
        ),
        (
            "DQN",
            {"config.evaluation_config.dueling": False, "config.evaluation_interval": 1},
            "another policy",
        ),
    ],
)
def test_nonsense_is_refused_with_its_spelling_and_source(remarks, run, hyperparameters, message):
    with pytest.raises(UserError, match=re.escape(message)) as refusal:
        remarks(plan_of(run, {}, hyperparameters))
    assert f"'rl.training.{next(iter(hyperparameters))}' (from a hyperparameter)" in str(
        refusal.value
    )


def test_a_limit_may_be_infinite(remarks):
    limits = dict.fromkeys(("vf_clip_param", "clip_param", "grad_clip", "kl_target"), float("inf"))
    assert not remarks(
        plan_of(config=limits, stop={"training_iteration": float("inf"), "timesteps_total": 1e4})
    )


@pytest.mark.parametrize(
    ("env", "config", "limit", "cause"),
    [
        (
            Corridor,
            {"horizon": 5},
            {"episode_len_mean": 50},
            "`horizon` ends every episode after 5 steps",
        ),
        (
            "CartPole-v1",
            {},
            {"episode_len_mean": 501},
            "time limit ends every episode after 500 steps",
        ),
        (
            Corridor,
            {**EVALUATES, "evaluation_config": {"horizon": 3}},
            {"evaluation_length_mean": 4},
            "after 3 steps",
        ),
        (Corridor, {}, {"policy_reward_mean/typo": 1}, "a single agent"),
        (
            toy_agents.Parallel,
            {},
            {"policy_reward_mean/flier": 1},
            "no policy 'flier'. Did you mean 'flyer'?",
        ),
        (Corridor, {}, {"learners/defualt_policy/entropy": 1}, "Did you mean 'default_policy'?"),
    ],
)
def test_a_limit_out_of_reach_is_refused_if_nothing_else_ends_the_job(
    remarks, env, config, limit, cause
):
    with pytest.raises(UserError, match=f"could never end.*{re.escape(cause)}"):
        remarks(plan_of(config=config, env=env, stop=limit))
    hyperparameters = {f"stop.{key}": value for key, value in limit.items()}
    for other_end in ({"training_iteration": 2}, lambda trial, result: True):
        (warning,) = remarks(plan_of("PPO", config, hyperparameters, env, stop=other_end))
        assert warning.startswith(f"Warning: 'rl.training.{next(iter(hyperparameters))}'")
        assert cause in warning


@pytest.mark.parametrize(
    ("env", "config", "limit"),
    [
        (Corridor, {"horizon": 5}, {"episode_len_mean": 5}),
        ("CartPole-v1", {"env_config": {"max_episode_steps": 900}}, {"episode_len_mean": 800}),
        (lambda config: gymnasium.make("CartPole-v1").unwrapped, {}, {"episode_len_mean": 800}),
        (toy_agents.Parallel, {}, {"policy_reward_mean/flyer": 1}),
        (Corridor, {"evaluation_interval": 3, "train_batch_size": 200}, {"timesteps_total": 401}),
    ],
)
def test_a_limit_within_reach_gets_no_warning(remarks, env, config, limit):
    assert not remarks(plan_of(config=config, env=env, stop=limit))


@pytest.mark.parametrize("budget", [{"training_iteration": 2}, {"timesteps_total": 400}])
def test_an_evaluation_beyond_the_budget_gets_a_warning(remarks, budget):
    config = {"evaluation_interval": 3, "train_batch_size": 200}
    score, interval = remarks(
        plan_of(config=config, stop=budget, checkpoint_score_attr="evaluation_return_mean")
    )
    assert score.endswith("ranks nothing: the job ends before its first evaluation.")
    assert interval.endswith("is 3, but the job ends within 2 iteration(s), so it never evaluates.")


def test_a_score_that_is_never_reported_is_refused(remarks):
    with pytest.raises(UserError, match="ranks nothing: this job has a single agent"):
        remarks(plan_of(checkpoint_score_attr="policy_reward_mean/main"))


def test_an_own_evaluation_function_may_report_any_result(remarks):
    config = {**EVALUATES, "custom_eval_function": lambda algorithm, runners: {}}
    named = {
        "stop": {"evaluation": {"win_rate": 0.9}},
        "checkpoint_score_attr": "min-evaluation/return_mean",
    }
    plan = plan_of(config=config, **named)
    assert plan.limits == {"evaluation/win_rate": 0.9}
    assert plan.score == Score("evaluation/return_mean", False)
    assert not remarks(plan)
    with pytest.raises(UserError, match="Unknown stop key 'evaluation/win_rate'"):
        plan_of(config=EVALUATES, **named)
    with pytest.raises(UserError, match="needs `evaluation_interval`"):
        plan_of(config={**config, "evaluation_interval": None}, **named)


@pytest.mark.usefixtures("on_both_paths")
def test_a_single_agents_return_by_policy_gets_a_warning_and_is_never_reported(bench):
    stop = {"policy_reward_mean/default_policy": 0, "training_iteration": 5}
    trainer = bench.trained(Corridor, training={"stop": stop})
    assert any("cannot be reached" in notice for notice in trainer.spec.plan.notices)
    assert not trainer.is_finished
