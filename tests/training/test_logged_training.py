"""Training from logged data, in the test's process."""

import dataclasses
import json
import tracemalloc

import gymnasium
import jobs
import numpy as np
import pytest
import torch
from bench import policy_learner_of
from logged_toys import HEADER, box, choice, detour_value, record_aiming, record_noise, write_detour
from noise_envs import IMAGE, MASKED, REALS, VECTOR, Discrete, noise_env
from ray.rllib.algorithms.marwil import MARWIL

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.training.sources import logged_reading
from sagemaker_rl.training.trials.progress import log_line

GAMMA = 0.9
ESTIMATORS = (
    "importance_sampling weighted_importance_sampling direct_method doubly_robust "
    "sequential_doubly_robust"
)


@pytest.fixture(scope="module")
def detour(tmp_path_factory):
    return write_detour(tmp_path_factory.mktemp("detour") / "log.csv")


def trainer_of(bench, run, data, steps=200, env=None, **config):
    config = {"gamma": GAMMA, "timesteps_per_iteration": steps, **config}
    return bench.trainer(env, run, logged_data=str(data), **config)


def trained(*arguments, **options):
    trainer = trainer_of(*arguments, **options)
    trainer.iterate()
    return trainer


def seen(observations):
    return {"obs": torch.tensor(np.array(observations))}


@pytest.mark.parametrize(
    ("run", "config", "actions"),
    [
        ("BC", {}, [0, 0]),
        ("MARWIL", {"train_batch_size": 256, "moving_average_sqd_adv_norm_start": 9}, [1, 1]),
        # The best action of all is one that the logged policy hardly took.
        ("BCQ", {"softmax_temperature": 3.0}, [1, 1]),
        ("BCQ", {"softmax_temperature": 3.0, "bcq_threshold": 0}, [1, 2]),
    ],
)
def test_it_learns_the_detour_and_every_estimate_is_near_the_exact_value(
    bench, detour, run, config, actions
):
    model = {"fcnet_hiddens": [32], "fcnet_activation": "relu", "head_fcnet_hiddens": []}
    trainer = trained(
        bench, run, detour, 100_000, lr=0.005, holdout_fraction=0.5, model=model, **config
    )
    graph = load_model(bench.publish(trainer)).graph(None)
    prediction = graph.run([np.array([[0], [1]], np.float32)], None, None)
    assert prediction.action_parts[0].tolist() == actions
    policy = (
        torch.tensor(prediction.parameters / config.get("softmax_temperature", 1))
        .softmax(1)
        .numpy()
    )
    exact = detour_value(policy, GAMMA)
    estimates = trainer.row["estimates"]
    for name in ESTIMATORS.split():
        assert estimates[name] == pytest.approx(exact, rel=0.2 if "importance" in name else 0.05), (
            name
        )
        assert (
            estimates[f"{name}_low"] <= estimates[name] + 1e-9 <= estimates[f"{name}_high"] + 2e-9
        )
        assert f"estimates[{name}]: " in log_line(trainer.row, False)
    assert estimates["episodes"] == pytest.approx(2000, abs=2)
    assert 50 < estimates["effective_sample_size"] <= estimates["episodes"]
    json.dumps(trainer.row, allow_nan=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "spread", "config"),
    [
        ("BC", 0.3, {}),
        (
            "CQL",
            None,
            {"bc_iters": 20, "min_q_weight": 0.5, "num_actions": 3, "initial_alpha": 0.1},
        ),
    ],
)
def test_it_learns_to_aim_with_real_actions(bench, tmp_path, run, spread, config):
    model = {"fcnet_hiddens": [32, 32], "fcnet_activation": "relu"}
    data = record_aiming(tmp_path / "log", spread)
    trainer = trained(
        bench, run, data, 32_000, lr=0.005, train_batch_size=64, model=model, **config
    )
    policy = load_policy(bench.publish(trainer))
    assert [policy.act([x]).item() for x in (-0.7, 0, 0.7)] == pytest.approx([0.3, 1, 1.7], abs=0.3)


def test_cql_imitates_for_bc_iters_updates_over_several_iterations(bench, tmp_path):
    data = record_aiming(tmp_path / "log", None)

    def policy_losses(bc_iters):
        trainer = trainer_of(bench, "CQL", data, 128, train_batch_size=64, bc_iters=bc_iters)
        return [trainer.iterate() and trainer.row["policy_loss"] for _ in range(3)]

    assert np.equal(policy_losses(4), policy_losses(100)).tolist() == [True, True, False]


def test_cql_draws_its_random_actions_in_the_range_that_its_critics_take(bench, tmp_path):
    trainer = trainer_of(
        bench, "CQL", record_aiming(tmp_path / "log", None), 64, train_batch_size=64
    )
    critics_input = []
    for layer in policy_learner_of(trainer).module.qf_encoder.modules():
        if isinstance(layer, torch.nn.Linear) and layer.in_features == 2:
            layer.register_forward_pre_hook(
                lambda _, inputs: critics_input.append(inputs[0].detach().reshape(-1, 2))
            )
    trainer.iterate()
    assert 0.9 < torch.cat(critics_input)[:, 1].abs().max() <= 1


def test_a_limit_on_epochs_ends_the_iteration(bench, detour):
    trainer = trained(bench, "BC", detour, 10**6, training={"stop": {"epochs": 2}})
    assert (trainer.row["epochs"], trainer.is_finished) == (2, True)


def test_bc_loss(bench, tmp_path):
    trainer = trained(bench, "BC", record_noise(tmp_path / "log", noise_env(VECTOR, REALS)))
    (batch, _) = trainer.algorithm.data.batch_at(0)
    learner = policy_learner_of(trainer)
    outputs = (
        learner.module.forward_inference(seen(batch.observations))["action_dist_inputs"]
        .detach()
        .numpy()
    )
    mean = outputs[:, :2]
    std = np.exp(outputs[:, 2:])
    densities = np.exp(-0.5 * ((batch.actions - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
    assert learner.differentiate(batch) == pytest.approx(
        -np.log(densities.prod(axis=1)).mean(), rel=1e-4
    )


def test_bcq_loss(bench, tmp_path):
    data = record_noise(tmp_path / "log", noise_env(VECTOR, Discrete(4)))
    trainer = trained(bench, "BCQ", data, 1000, lr=0.02, bcq_threshold=0.8, holdout_fraction=0)
    (batch, _) = trainer.algorithm.data.batch_at(0)
    learner = policy_learner_of(trainer)
    module = learner.module
    losses = []
    constrained = 0
    with torch.no_grad():
        for now, action, reward, after, discount, _ in zip(*vars(batch).values(), strict=True):
            shares = module.imitation_logits(seen([after])).softmax(1)[0].tolist()
            values = module.unconstrained_q_values(seen([after]))[0].tolist()
            best = max(
                (a for a in range(4) if shares[a] / max(shares) >= 0.8), key=values.__getitem__
            )
            constrained += best != np.argmax(values)
            target = (
                reward + discount * module.forward_target(seen([after]))["qf_preds"][0, best].item()
            )
            error = module.unconstrained_q_values(seen([now]))[0, action].item() - target
            imitation = -np.log(module.imitation_logits(seen([now])).softmax(1)[0, action].item())
            losses.append(error**2 + imitation)
    assert constrained
    assert learner.differentiate(batch)[0] == pytest.approx(np.mean(losses), rel=1e-4)


@pytest.mark.parametrize(
    ("run", "config", "expected"),
    [
        ("BCQ", {}, [(0, 1, 1, 0.5), (1, 2, 2, 0.5), (2, 4, 2, 0), (7, -3, 8, 0)]),
        (
            "BCQ",
            {"no_done_at_end": True, "clip_rewards": 1.5},
            [(0, 1, 1, 0.5), (1, 1.5, 2, 0.5), (7, -1.5, 8, 0.5)],
        ),
        ("MARWIL", {}, [(0, 3, 2, 0), (1, 4, 2, 0), (2, 4, 2, 0), (7, -3, 8, 0)]),
        ("MARWIL", {"no_done_at_end": True}, [(0, 2, 2, 0.25), (1, 2, 2, 0.5), (7, -3, 8, 0.5)]),
    ],
)
def test_transitions_of_interleaved_episodes(bench, tmp_path, run, config, expected):
    (tmp_path / "log.csv").write_text(HEADER + "a,0,0,1,\nb,7,1,-3,\na,1,0,2,\nb,8,,,\na,2,1,4,\n")
    trainer = trainer_of(bench, run, tmp_path / "log.csv", gamma=0.5, holdout_fraction=0, **config)
    batch, episodes = trainer.algorithm.data.batch_at(0)
    columns = (
        batch.observations[:, 0],
        batch.rewards,
        batch.next_observations[:, 0],
        batch.discounts,
    )
    assert (sorted(zip(*columns, strict=True)), episodes) == (expected, 2)


@pytest.mark.parametrize("memory_mb", [100, 0.02])
def test_an_epoch_uses_every_step_once_and_a_resumed_job_goes_on_with_it(
    bench, tmp_path, memory_mb
):
    data = tmp_path / "log.csv"
    data.write_text(HEADER + "".join(f"{row // 5},{row},{row % 2},0,\n" for row in range(250)))
    options = {
        "folder": tmp_path / "job",
        "train_batch_size": 32,
        "holdout_fraction": 0,
        "data_memory_mb": memory_mb,
    }
    batches = []
    for steps in (100, 150):
        trainer = trainer_of(
            bench, "BC", data, steps - max(0, sum(map(len, batches)) - 100), **options
        )
        learner = policy_learner_of(trainer)
        differentiate = learner.differentiate
        learner.differentiate = lambda b, f=differentiate: (
            batches.append(b.observations[:, 0]) or f(b)
        )
        trainer.iterate()
        trainer.save()
    rows = np.concatenate(batches).tolist()
    assert sorted(rows) == list(range(250)) != rows
    assert len(batches[-1]) < 32
    counts = [
        trainer.row[key]
        for key in ("timesteps_total", "num_steps_trained", "episodes_total", "epochs")
    ]
    assert counts == [250, 250, 50, 1]


@pytest.mark.slow
def test_data_ten_times_the_memory_limit_is_streamed(bench, tmp_path):
    recorder = Recorder(tmp_path / "log", box(0, 1, 1000), choice(2))
    seen = [np.ones(1000, np.float32)]
    for step in range(10_500):
        recorder.add(seen, step % 2, 1.0, step % 10 == 9, False, seen, -0.7, None)
    recorder.close()
    # Torch imports much in its first update.
    trained(bench, "BC", write_detour(tmp_path / "small.csv", 20), holdout_fraction=0)
    trainer = trainer_of(bench, "BC", tmp_path / "log", 8400, data_memory_mb=4, train_batch_size=64)
    tracemalloc.start()
    try:
        trainer.iterate()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert trainer.row["epochs"] >= 1
    assert trainer.row["estimates"]["episodes"] == pytest.approx(210, abs=2)
    assert peak < 12 * 2**20


def test_a_resumed_marwil_job_ends_as_an_unbroken_one(bench, tmp_path):
    data = record_noise(tmp_path / "log", noise_env(VECTOR, REALS))
    options = {
        "observation_filter": "MeanStdFilter",
        "moving_average_sqd_adv_norm_update_rate": 0.5,
        "lr": 0.01,
    }
    unbroken = trained(bench, "MARWIL", data, folder=tmp_path / "job", **options)
    unbroken.save()
    resumed = trained(bench, "MARWIL", data, folder=tmp_path / "job", **options)
    unbroken.iterate()
    assert resumed.row["total_loss"] == pytest.approx(unbroken.row["total_loss"], rel=1e-5)
    assert resumed.algorithm.env_runner.filter._totals["default_policy"].count == 84


@pytest.mark.parametrize(
    ("run", "observations", "actions"),
    [
        ("BCQ", MASKED, Discrete(4)),
        ("BCQ", IMAGE, Discrete(3, start=2)),
        (MARWIL, Discrete(5), gymnasium.spaces.MultiDiscrete([2, 3])),
    ],
)
def test_other_spaces_train_and_play(bench, tmp_path, run, observations, actions):
    env = noise_env(observations, actions)
    trainer = trained(bench, run, record_noise(tmp_path / "log", env))
    assert bool(trainer.row["estimates"]) == isinstance(actions, Discrete)
    model = bench.publish(trainer)
    assert evaluate(model, env=env, episodes=2).lengths == [7, 7]
    with pytest.raises(UserError, match="names no env"):
        evaluate(model)


def test_a_named_env_is_made_only_for_evaluation(bench, tmp_path):
    data = record_noise(tmp_path / "log", lambda: gymnasium.make("CartPole-v1"), episodes=2)
    trainer = trained(
        bench, "BC", data, env="CartPole-v1", evaluation_interval=1, evaluation_duration=2
    )
    assert trainer.row["evaluation_return_mean"] >= 8
    assert trainer.row["episode_reward_mean"] is None
    assert evaluate(bench.publish(trainer), episodes=1).rewards[0] >= 8
    assert (
        bench.spec("NotHere-v0", "BC", logged_data=str(data)).algorithm_spec.creator.name
        == "NotHere-v0"
    )


def test_an_estimate_ranks_checkpoints(bench, detour):
    key = "estimates/sequential_doubly_robust_low"
    trainer = trainer_of(
        bench, "BCQ", detour, 2000, training={"checkpoint_score_attr": f"min-{key}"}, lr=0.01
    )
    scores = [trainer.iterate() and trainer.save() and trainer.row[key] for _ in range(2)]
    assert scores[0] < scores[1] == trainer.row["estimates"]["sequential_doubly_robust_low"]
    assert trainer.spec.store.best(trainer.spec.plan.score).iteration == 1


def test_settings_for_playing_are_dropped_with_a_reason(bench, detour):
    dropped = {
        "num_workers": 3,
        "buffer_size": 5,
        "epsilon": 0.1,
        "input_evaluation": ["is"],
        "input_read_method": "x",
    }
    plan = bench.spec(None, "BCQ", input=[str(detour)], **dropped).plan
    for key in dropped:
        assert any(
            notice.startswith(f"Dropped 'rl.training.config.{key}'") for notice in plan.notices
        ), key
    assert plan.option("num_env_runners") == 0


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        (
            "BC",
            {"training": {"stop": {"episode_reward_mean": 9}}},
            "plays no episodes, so it never reports",
        ),
        (
            "BC",
            {"training": {"checkpoint_score_attr": "episode_len_mean"}},
            "never reports 'episode_len_mean'",
        ),
        (
            "BC",
            {"training": {"stop": {"estimates/doubly_robust": 9}}},
            "needs the action probabilities",
        ),
        (
            "BC",
            {"training": {"stop": {"estimates/direct_method": 9}}, "holdout_fraction": 0},
            "holds out",
        ),
        (
            "BC",
            {"training": {"stop": {"estimates/direct_methods": 9}}},
            "Did you mean 'estimates/direct_method'",
        ),
        ("BC", {"launcher": {"rollout_workers": 2}}, "takes no rollout workers"),
        ("BC", {"evaluation_interval": 1}, "needs an env to play in"),
        (
            "BC",
            {"evaluation_interval": 1, "env": "CartPole-v1"},
            r"has 1 number\(s\) for the observation, but .* box\[4\]",
        ),
        ("BC", {"num_learners": 2}, "has a single learner"),
        ("BC", {"model": {"use_lstm": True}}, "the policy is recurrent"),
        ("BC", {"data_memory_mb": 1e-6}, "needs a `data_memory_mb` above"),
        ("BCQ", {"bcq_threshold": 2}, "bcq_threshold"),
        (
            "CQL",
            {"observation_space": gymnasium.spaces.Box(0, 1), "action_space": Discrete(3)},
            "cannot take the action space discrete.*BC and MARWIL can",
        ),
        (
            "PPO",
            {"env": "CartPole-v1", "input": "/data"},
            "only BC, BCQ, MARWIL and CQL learn from logged data",
        ),
        (
            "PPO",
            {"env": "CartPole-v1", "training": {"stop": {"epochs": 1}}},
            "only in training from logged data",
        ),
    ],
)
def test_mistakes_fail_in_the_checks(bench, tmp_path, run, options, message):
    data = write_detour(tmp_path / "log.csv", episodes=20, with_probabilities=False)
    with pytest.raises(UserError, match=message):
        bench.spec(**{"env": None, "run": run, "logged_data": str(data), **options})


def test_which_channel_holds_the_data(bench, tmp_path, monkeypatch):
    def steps(names, **config):
        channels = {
            name: write_detour(tmp_path / f"{name}.csv", episodes=len(name)) for name in names
        }
        job = dataclasses.replace(Job.from_variables({}), channels=channels, caller_dir=tmp_path)
        monkeypatch.setattr(logged_reading, "current_job", lambda: job)
        return bench.spec(None, "BC", **config).logged_data.episodes

    assert steps(["train", "checkpoint"]) == 5
    assert steps(["train", "old"], logged_data="old") == steps([], logged_data="old.csv") == 3
    assert steps([], logged_data="*.csv") == 18
    assert steps([], input="dataset", input_config={"paths": ["old.csv", "train.csv"]}) == 8
    with pytest.raises(UserError, match=r"Several channels .* \(old, train\)"):
        steps(["train", "old"])
    with pytest.raises(UserError, match="'new' is no channel"):
        steps(["train"], logged_data="new")
    with pytest.raises(UserError, match="--channel train=PATH"):
        steps([])


@pytest.mark.slow
def test_a_stopped_job_publishes_and_resumes(tmp_path, detour):
    def train(steps):
        settings = {
            "training.stop": {"timesteps_total": steps},
            "training.config.timesteps_per_iteration": 50_000,
        }
        script = jobs.ROOT / "examples/logged_cartpole.py"
        return jobs.train(tmp_path / "ml", script, "--channel", f"logs={detour}", settings=settings)

    job = train(10**9).wait_for("training_iteration: 1,")
    job.process.terminate()
    assert job.finish(143).manifest["status"] == "interrupted"
    job = train(job.manifest["timesteps_total"] + 1000).finish()
    assert "Resuming from iteration" in job.log
    assert job.column("epochs") == sorted(set(job.column("epochs")))
    assert load_policy(job.model).act([1.0]) == 1
