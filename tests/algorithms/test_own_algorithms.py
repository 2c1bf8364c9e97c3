"""The algorithms that RLlib lacks, as parts of a job."""

import gymnasium
import jobs
import numpy as np
import pytest
import torch
from bench import layer_widths, policy_learner_of
from noise_envs import IMAGE, MASKED, REALS, VECTOR, Box, Discrete, noise_env
from reference import assert_same_actions

import sagemaker_rl
from sagemaker_rl.config.presets import all_presets
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight

ACTIONS = {
    **dict.fromkeys(("A2C", "PG", "ACER", "Rainbow", "QRDQN", "NEC"), Discrete(4)),
    **dict.fromkeys(("TD3", "DDPG"), REALS),
}


def follow_the_sign(is_continuous):
    class FollowTheSign(gymnasium.Env):
        """A cue is paid for one step after the answer to it, so credit must pass backwards."""

        observation_space = Box(-1, 1, (2,))
        action_space = Box(-1, 1, (1,)) if is_continuous else Discrete(2)

        def __init__(self, config=None):
            pass

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.cue = self.np_random.choice([-1, 1])
            self.earned = None
            return np.float32([self.cue, 0]), {}

        def step(self, action):
            if self.earned is not None:
                return np.float32([0, 0]), self.earned, True, False, {}
            self.earned = float(self.cue * (action[0] if is_continuous else 2 * action - 1))
            return np.float32([0, self.earned]), 0.0, False, False, {}

    return FollowTheSign


@pytest.mark.slow
@pytest.mark.parametrize("run", ACTIONS)
def test_each_learns_a_toy_problem_with_its_default_rates(bench, run):
    is_continuous = ACTIONS[run] is REALS
    steps = {"A2C": 30_000, "PG": 40_000, "ACER": 3000}.get(run, 2000)
    size = {
        "model": {"fcnet_hiddens": [32]},
        "timesteps_per_iteration": steps,
        "num_workers": 0,
        "seed": 0,
    }
    trainer = bench.trained(follow_the_sign(is_continuous), run, bare=True, **size)
    policy = sagemaker_rl.load_policy(bench.publish(trainer))
    low, high = (float(np.ravel(policy.act([cue, 0]))[0]) for cue in (-1, 1))
    assert (low < -0.8 and high > 0.8) if is_continuous else (low, high) == (0, 1)


@pytest.mark.parametrize("run", ACTIONS)
def test_each_resumes_and_its_graph_acts_as_it_does(bench, run):
    env = noise_env(VECTOR if ACTIONS[run] is REALS else MASKED, ACTIONS[run])
    options = {
        "folder": bench.folder / "job",
        "observation_filter": "MeanStdFilter",
        "num_envs_per_worker": 2,
    }
    first = bench.trained(env, run, **options)
    first.save()
    second = bench.trainer(env, run, **options)
    torch.testing.assert_close(
        *(policy_learner_of(trainer).module.state_dict() for trainer in (first, second))
    )
    if (buffer := second.algorithm.local_replay_buffer) is not None:
        assert buffer.get_num_timesteps() == first.row["timesteps_total"]
    second.iterate()
    assert (
        policy_learner_of(second).optimizers[0].steps
        > policy_learner_of(first).optimizers[0].steps
        > 0
    )
    assert_same_actions(second, sagemaker_rl.load_policy(bench.publish(second)))


@pytest.mark.slow
@pytest.mark.parametrize("run", ACTIONS)
def test_each_learns_on_images_and_exports_a_saved_model(bench, run):
    # A remote runner is slow to start, so only those get one that act in a way of their own.
    workers = int(run in ("ACER", "Rainbow", "NEC", "TD3"))
    trainer = bench.trained(
        noise_env(IMAGE, ACTIONS[run]), run, num_workers=workers, launcher={"saved_model": True}
    )
    assert trainer.row["num_steps_trained"] > 0
    assert (bench.publish(trainer, saved_model=True) / "1/saved_model.pb").exists()


@pytest.mark.parametrize(
    ("run", "actions", "config", "message"),
    [
        ("TD3", Discrete(2), {}, "TD3 cannot take the action space .* PPO"),
        ("ACER", REALS, {}, "ACER cannot take the action space .* SAC"),
        ("ACER", Discrete(2), {"model": {"use_lstm": True}}, "from single steps. PPO can"),
        ("A2C", REALS, {"launcher": {"fast": False}}, "only on the fast path"),
        (
            "NEC",
            Discrete(2),
            {"num_learners": 2, "num_cpus_per_learner": 0.5},
            "at most one learner",
        ),
    ],
)
def test_what_one_cannot_do_is_refused_at_the_start(bench, run, actions, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(noise_env(VECTOR, actions), run, **config)


def test_the_2019_keys_of_ddpg_take_effect(bench):
    old = {
        "actor_hiddens": [12, 6],
        "critic_hiddens": [10, 5],
        "critic_hidden_activation": "tanh",
        "initial_alpha": 2,
    }
    old["exploration_config"] = {
        "type": "GaussianNoise",
        "stddev": 0.3,
        "final_scale": 0.5,
        "random_timesteps": 5,
    }
    trainer = bench.trained(noise_env(VECTOR, REALS), "DDPG", model={}, **old)
    module = policy_learner_of(trainer).module
    config = trainer.algorithm.config
    assert (layer_widths(module.pi_encoder), layer_widths(module.qf_encoder)) == ([12, 6], [10, 5])
    assert isinstance(module.qf_encoder.net.mlp[1], torch.nn.Tanh)
    assert (config.noise_type, config.noise_std, config.final_noise_scale) == ("gaussian", 0.3, 0.5)
    dropped = [
        notice.split("'")[1] for notice in trainer.spec.plan.notices if notice.startswith("Dropped")
    ]
    assert [name.rpartition(".")[2] for name in dropped] == ["initial_alpha", "random_timesteps"]


@pytest.mark.parametrize(
    ("run", "runs"),
    [
        ("A3C", "A2C with 3 parallel runner(s)."),
        ("APEX", "DQN with 3 parallel runner(s) and prioritised replay."),
        ("APEX_DDPG", "DDPG with 3 parallel runner(s) and prioritised replay."),
    ],
)
def test_the_log_says_what_runs_in_place_of_an_asynchronous_algorithm(run, runs):
    plan = make_plan({"training": {"env": "Pendulum-v1", "run": run}}, {}, cpus=4)
    assert f"{run} runs as {runs}" in plan.describe()


def heat_up_actions(bench, run, actions, fast=True, **config):
    """What exploration does with one observation, again and again, and what evaluation does."""
    trainer = bench.trainer(
        noise_env(VECTOR, actions), run, launcher={"fast": fast}, learning_starts=10**6, **config
    )
    runner = trainer.algorithm.env_runner
    observations = np.zeros((4000, 3), np.float32)
    tensors = {"obs": torch.tensor(observations)}
    if fast:
        actor = runner.actor_class(runner.module, runner.config, np.random.default_rng(0))
        explored = np.concatenate([actor.act(row[None], 0, [0])[0] for row in observations])
    else:
        explored = runner.module.forward_exploration(tensors, t=0)["actions"].numpy()
    evaluated = runner.module.forward_inference(tensors)
    return explored, evaluated.get("actions", evaluated.get("action_dist_inputs")).detach().numpy()


@pytest.mark.parametrize(
    ("run", "fast"), [("TD3", True), ("SAC", True), ("SAC", False), ("DQN", True), ("DQN", False)]
)
def test_heat_up_is_uniformly_random_by_default(bench, run, fast):
    options = {"epsilon": 0.0} if run == "DQN" else {}
    explored, _ = heat_up_actions(
        bench, run, Discrete(4) if run == "DQN" else REALS, fast, **options
    )
    shares = (
        np.histogram(explored, bins=4, range=(-0.5, 3.5) if run == "DQN" else (-1, 1))[0]
        / explored.size
    )
    np.testing.assert_allclose(shares, 0.25, atol=0.03)


@pytest.mark.parametrize(
    ("run", "std", "memory"), [("TD3", 0.1, 0), ("DDPG", 0.2 / (1 - 0.85**2) ** 0.5, 0.85)]
)
def test_heat_up_through_the_network_has_the_noise_of_training_and_evaluation_has_none(
    bench, run, std, memory
):
    explored, evaluated = heat_up_actions(bench, run, REALS, heatup_using_network_decisions=True)
    noise = (explored - evaluated)[:, 0]
    assert np.ptp(evaluated, axis=0).max() < 1e-6
    assert noise.mean() == pytest.approx(0, abs=std / 4)
    assert noise.std() == pytest.approx(std, rel=0.12)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(memory, abs=0.05)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(
    ("config", "least", "most"), [({"epsilon": 0.4}, 0.26, 0.34), ({"noisy": True}, 0.05, 0.8)]
)
def test_a_q_network_explores_in_heat_up_and_not_in_evaluation(bench, fast, config, least, most):
    explored, evaluated = heat_up_actions(
        bench, "DQN", Discrete(4), fast, heatup_using_network_decisions=True, **config
    )
    assert len(set(evaluated)) == 1
    assert least < np.mean(explored != evaluated) < most


@pytest.mark.parametrize("name", all_presets())
def test_every_preset_passes_the_checks_before_training(name, tmp_path):
    plan = make_plan({"training": {}, "launcher": {"preset": name}}, {}, cpus=2)
    spec = Preflight(Room(2, 0), tmp_path, tmp_path).check(0, plan, None)
    notices = [notice for notice in spec.plan.notices if "AtariFrames" not in notice]
    assert notices == ["Training takes the fast path."]
    assert all(spec.plan.limits[key] <= limit for key, limit in all_presets()[name].budget.items())


def test_a_preset_lies_below_the_script_and_the_hyperparameters():
    script = {
        "training": {"config": {"gamma": 0.5, "lr": 0.5}},
        "launcher": {"preset": "ppo-cartpole"},
    }
    plan = make_plan(script, {"rl.training.config.lr": 0.25}, cpus=2)
    assert [plan.config[key] for key in ("lambda", "gamma", "lr")] == [0.8, 0.5, 0.25]
    assert plan.params()["sources"]["rl.training.config.lambda"] == "the preset ppo-cartpole"


def test_presets_are_listed_and_a_wrong_name_is_refused():
    assert "td3-pendulum TD3 Pendulum-v1 -170 20,000 steps" in " ".join(
        jobs.cli("presets").stdout.split()
    )
    assert "Did you mean 'ppo-cartpole'?" in jobs.cli("train", "--preset", "ppo-cartpol").stderr
    assert "Give a SCRIPT or an experiment file to train, or --preset" in jobs.cli("train").stderr


@pytest.mark.slow
def test_a_preset_trains_with_no_script(tmp_path):
    job = jobs.train(
        tmp_path / "ml", "--preset=a2c-cartpole", settings={"training.stop.timesteps_total": 2000}
    ).finish()
    assert (job.manifest["algorithm"], job.manifest["timesteps_total"]) == ("A2C", 2000)
