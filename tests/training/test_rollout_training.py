"""A trainer in the test's process, with workers in threads and a real Redis."""

import itertools
import threading
import time

import gymnasium
import jobs
import numpy as np
import pytest
import torch
from bench import policy_learner_of
from pyarrow import parquet
from shop_envs import Market, Shelf
from toy_envs import Corridor, Counting, Spaces

from sagemaker_rl.algorithms.engine.replay import episodes_in
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.experience.rollout.claim import Claim
from sagemaker_rl.experience.rollout.messages import Codec
from sagemaker_rl.model import exploration
from sagemaker_rl.model.graph import open_session


@pytest.fixture
def received(monkeypatch):
    decode = Codec.decode
    messages = []

    def noted(codec, fields):
        header, message = decode(codec, fields)
        messages.append((header, message.by_policy["default_policy"]))
        return header, message

    monkeypatch.setattr(Codec, "decode", noted)
    return messages


FILTER = {"observation_filter": "MeanStdFilter"}


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "config"),
    [
        ("PPO", "far", "uneven", FILTER),
        ("PPO", "masked", "multi_discrete", {}),
        ("A2C", "image", "offset", {}),
        ("PG", "nested", "multi_binary", {}),
        ("ACER", "discrete", "discrete", {}),
        ("DQN", "masked", "discrete", FILTER),
        ("Rainbow", "vector", "discrete", {"noisy": False}),
        ("QRDQN", "scalar", "offset", {}),
        ("NEC", "vector", "discrete", {}),
        ("SAC", "matrix", "matrix", {}),
        ("DDPG", "vector", "whole", {}),
    ],
)
def test_each_algorithm_learns_from_a_worker_whose_graph_is_its_network(
    run, algorithm, observations, actions, config
):
    trainer = run.trainer(
        Spaces, algorithm, env_config={"observations": observations, "actions": actions}, **config
    )
    before = policy_learner_of(trainer).optimizers[0].weights.clone()
    run.worker(Spaces)
    trainer.iterate()
    assert run.end() == [0]
    assert not torch.equal(before, policy_learner_of(trainer).optimizers[0].weights)
    assert trainer.row["episode_len_mean"] == 12

    runner = trainer.algorithm.env_runner
    encoding = trainer.spec.algorithm_spec.policies["default_policy"].encoding
    raw = list(map(np.array, zip(*runner.checked_envs()[0].recent["agent"], strict=True)))
    encoded = encoding.encode_batch(raw)
    seen = runner.filter.normalised(encoded) if runner.filter else encoded
    expected = runner.make_actor("default_policy", 0).act(seen, 0, []).outputs
    session = open_session(trainer._feed._graphs["default_policy"].current(), "The graph")
    (outputs,) = session.run(
        None, {given.name: part for given, part in zip(session.get_inputs(), raw, strict=True)}
    )
    # Runners skip a dueling network's value, which is the same for each action.
    if algorithm == "DQN":
        outputs, expected = (
            np.maximum(q - q.max(axis=1, keepdims=True), -1e6) for q in (outputs, expected)
        )
    np.testing.assert_allclose(outputs, expected, atol=2e-3, rtol=1e-3)
    assert (run.bench.publish(trainer) / "manifest.json").exists()


def test_ppo_learns_only_from_its_current_policy(run, received):
    trainer = run.trainer(Spaces, env_config={"observations": "far"}, **FILTER)
    algorithm = trainer.algorithm
    gaps = []
    learn_from = algorithm.learn_from

    def checked(batch):
        own = batch.by_policy["default_policy"]
        now = algorithm.env_runner.make_actor("default_policy", 0).act(own.observations, 0, [])
        gaps.append(np.abs(now.outputs - own.outputs).max())
        assert len(set(own.episode_ids)) == len(own.episode_ids)
        learn_from(batch)

    algorithm.learn_from = checked
    for _ in range(3):
        run.worker(Spaces)
    for _ in range(8):
        trainer.iterate()
    assert run.end() == [0, 0, 0]
    assert len(gaps) == 8
    assert max(gaps) < 1e-4
    assert trainer.row["rollouts"]["stale_steps"] > 0
    assert trainer.row["rollouts"]["steps"] == trainer.row["timesteps_total"]
    _, steps = received[-1]
    expected = torch.distributions.Categorical(logits=torch.tensor(steps.outputs)).log_prob(
        torch.tensor(steps.actions)
    )
    np.testing.assert_allclose(steps.log_probabilities, expected, atol=1e-5)


def test_complete_episodes_waits_for_a_slow_workers_long_episode(run):
    trainer = run.trainer(Corridor, batch_mode="complete_episodes", env_config={"step_s": 0.004})
    lengths = []

    def note_lengths(batch):
        own = batch.by_policy["default_policy"]
        lengths.extend(own.lengths[own.terminated])

    trainer.algorithm.learn_from = note_lengths
    run.worker(Corridor)
    run.worker(lambda config: Corridor({"length": 130, "step_s": 0.01}))
    jobs.wait_until(lambda: trainer.iterate() and 130 in lengths)
    assert set(lengths) == {10, 130}
    assert sum(lengths) == trainer.row["timesteps_total"]


def test_no_step_is_lost_or_repeated_over_restarts_of_redis(run, capsys):
    sizes = {
        "timesteps_per_iteration": 600,
        "rollout_fragment_length": 20,
        "train_batch_size": 10,
        "lr": 1e-9,
    }
    trainer = run.trainer(
        Counting, "DQN", {"max_staleness_steps": 100_000}, training_intensity=1, **sizes
    )
    run.worker(Counting)
    run.worker(Counting)

    def backlog():
        client = run.redis.server.connect()
        return sum(map(client.xlen, client.keys("*experience")))

    for _ in range(2):
        trainer.iterate()
        jobs.wait_until(lambda: backlog() >= 12)
        time.sleep(0.3)
        assert backlog() == 12, "a full stream holds the workers back"
        run.redis.kill()
        threading.Timer(0.5, run.redis.start).start()
        trainer.iterate()
    for _ in range(3):
        trainer.iterate()
    assert run.end() == [0, 0]
    assert "Redis is back." in capsys.readouterr().out

    episodes = list(episodes_in(trainer.algorithm.local_replay_buffer.get_state()))
    seen = np.concatenate([columns["observations"] for columns, _ in episodes])
    assert len(seen) == trainer.row["timesteps_total"] == 4200
    for index in (1, 2):
        own = seen[seen[:, 0] == index, 1]
        assert sorted(own) == list(range(len(own)))
    for columns, last in episodes:
        assert (np.diff([*columns["observations"], last], axis=0) == [0, 1]).all()
    assert sum(len(columns["rewards"]) < 70 for columns, _ in episodes) <= 2
    assert policy_learner_of(trainer).optimizers[0].steps == (4200 - 20) // 10


def test_steps_past_the_staleness_limit_are_dropped(run):
    trainer = run.trainer(Counting, "DQN", {"max_staleness_steps": 64}, lr=1e-9)
    has_begun = threading.Event()
    go_on = threading.Event()

    class Late(Counting):
        def step(self, action):
            has_begun.set()
            go_on.wait(30)
            return super().step(action)

    def learned_from():
        trainer.iterate()
        return trainer.algorithm.local_replay_buffer.get_state()["columns"]["observations"].tolist()

    run.worker(Late)
    run.worker(lambda config: has_begun.wait(30) and Counting(config))
    jobs.wait_until(lambda: len(learned_from()) > 128)
    go_on.set()
    jobs.wait_until(lambda: any(index == 1 for index, _ in learned_from()))
    assert [1, 0] not in learned_from()
    assert trainer.row["rollouts"]["stale_steps"] > 0


@pytest.mark.parametrize("by_network", [False, True])
def test_workers_heat_up_and_then_explore_as_the_algorithm_does(run, received, by_network):
    config = {
        "learning_starts": 600,
        "timesteps_per_iteration": 1500,
        "heatup_using_network_decisions": by_network,
    }
    trainer = run.trainer(
        "Pendulum-v1", "TD3", rollout_fragment_length=100, lr=1e-6, noise_std=0.05, **config
    )
    run.worker("Pendulum-v1")
    trainer.iterate()
    noise = np.concatenate([steps.actions - np.tanh(steps.outputs) for _, steps in received])
    early = noise if by_network else np.concatenate([steps.actions for _, steps in received])
    assert early[:600].std() == pytest.approx(0.05 if by_network else 3**-0.5, rel=0.15)
    assert noise[-200:].std() == pytest.approx(0.05, rel=0.25)


def test_a_worker_records_what_it_sends_with_the_probabilities_that_it_played_by(
    run, received, tmp_path
):
    trainer = run.trainer(
        Spaces, "DQN", env_config={"actions": "offset"}, learning_starts=0, epsilon=0.3
    )
    run.worker(Spaces, record=tmp_path / "logged")
    trainer.iterate()
    assert run.end() == [0]
    sent = np.concatenate([steps.actions for _, steps in received])
    table = parquet.read_table(tmp_path / "logged").slice(0, len(sent)).to_pydict()
    assert table["actions"] == (sent + 7).tolist()
    np.testing.assert_allclose(
        np.sort(table["all_action_probabilities"]), [[0.1, 0.1, 0.8]] * len(sent)
    )


def test_noisy_nets_explore_in_a_worker(run, received):
    trainer = run.trainer(Corridor, "Rainbow", learning_starts=0)
    run.worker(
        lambda config: gymnasium.wrappers.TransformObservation(Corridor(), np.zeros_like, None)
    )
    trainer.iterate()
    outputs = received[0][1].outputs
    assert len(np.unique(outputs, axis=0)) == len(outputs) > 1


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [
        (exploration.Sampling([1], None, True, 0), [0.3, -1]),
        (exploration.SquashedSampling([1], None, True, 0), [0.3, -1]),
        (exploration.SquashedSampling([1], None, True, 5), [0.3, -1]),
        (exploration.ActionNoise([1], None, True, 0, 1.0, 0.2, (0.5, 1), 10), [0.1]),
        (exploration.EpsilonGreedy([], [3], True, 0, [(0, 0.4)]), [1, -1e9, 2]),
        (exploration.EpsilonGreedy([], [3], True, 5, [(0, 0.4)]), [1, -1e9, 2]),
    ],
)
def test_log_probabilities_match_how_often_actions_are_drawn(kind, outputs):
    outputs = np.float32([outputs] * 200_000)
    actions = kind.act(outputs, 0, [], np.random.default_rng(0))
    claimed = np.exp(kind.log_probabilities(outputs, actions, 0))
    width = 1 if kind.counts else 0.02
    for row in range(5):
        assert np.mean(np.abs(actions - actions[row]) < width / 2) / width == pytest.approx(
            claimed[row], rel=0.15
        )


def normalised_market():
    return gymnasium.wrappers.NormalizeObservation(Market(pay=500))


def shelf_on_camera():
    return Shelf("info", image=True)


@pytest.mark.parametrize(
    ("make", "config", "reward"),
    [
        (normalised_market, {}, None),
        (shelf_on_camera, {"preprocess": ["grey", {"frame_stack": 2}]}, 1),
    ],
)
def test_a_worker_prepares_its_env_as_the_trainer_does(run, received, make, config, reward):
    trainer = run.trainer(make, **config)
    run.worker(make)
    trainer.iterate()
    assert run.end() == [0]
    seen = received[0][1].observations
    if reward:
        assert trainer.row["episode_reward_mean"] == pytest.approx(reward)
        assert seen[-1].shape[1:] == (8, 8, 2)
    else:
        assert np.abs(seen[0]).min(axis=0).max() > 100


def test_with_declared_spaces_the_trainer_needs_no_env(run):
    spaces = {
        "observation_space": Corridor.observation_space,
        "action_space": Corridor.action_space,
    }
    trainer = run.trainer("OnlyInTheWorkersImage-v0", **spaces)
    run.worker(Corridor)
    trainer.iterate()
    assert trainer.row["episode_len_mean"] == 10
    assert (run.bench.publish(trainer) / "manifest.json").exists()


def test_trainer_without_workers_says_why_and_names_the_worker_that_failed(run):
    trainer = run.trainer(Corridor, launcher={"startup_timeout_s": 2})
    worker = run.worker("CartPole-v1")
    with pytest.raises(
        UserError, match=r"(?s)No rollout worker .* for 2 s.*startup_timeout_s.*space is box\[4\]"
    ):
        trainer.iterate()
    assert "Give the worker the trainer's env" in str(worker.exception(5))


def test_worker_says_what_it_waits_for_and_gives_up(run, capsys):
    with pytest.raises(
        SageMakerRLError, match="Gave up after 1 s of waiting for a first policy in"
    ):
        run.worker(Corridor, timeout_s=1).result(10)
    assert "Waiting for a first policy" in capsys.readouterr().out

    trainer = run.trainer(Corridor)
    worker = run.worker(Corridor, timeout_s=3)
    trainer.iterate()
    run.redis.kill()
    with pytest.raises(
        SageMakerRLError, match=r"Gave up after 3 s of waiting for Redis\. Redis at 127\.0\.0\.1"
    ):
        worker.result(10)


@pytest.mark.parametrize("status", ["interrupted", "failed"])
def test_workers_end_with_the_job_unless_they_wait_for_it_to_resume(run, received, status):
    plain = run.worker(Corridor)
    patient = run.worker(Corridor, waits_for_resume=True)
    trainer = run.trainer(Corridor, env_config={"step_s": 0.002})
    while len({header.worker for header, _ in received}) < 2:
        trainer.iterate()
    run.claim.end(status)
    assert (
        plain.result(10) == 0
        if status == "interrupted"
        else "job failed" in str(plain.exception(10))
    )
    run.claim = Claim(run.redis.server, run.store, 5, bool)
    assert run.trainer(Corridor).iterate()
    run.claim.end("completed")
    assert patient.result(10) == 0


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_run_resumes_with_or_without_workers(run, tmp_path, algorithm):
    run.worker(Corridor)
    steps = [0]
    for make in itertools.islice(itertools.cycle([run.trainer, run.bench.trainer]), 3):
        trainer = make(Corridor, algorithm, folder=tmp_path / "job")
        assert trainer.row["timesteps_total"] == steps[-1]
        trainer.iterate()
        trainer.save()
        steps.append(trainer.row["timesteps_total"])
        assert (
            algorithm == "PPO"
            or trainer.algorithm.local_replay_buffer.get_num_timesteps() == steps[-1]
        )
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(
    ("algorithm", "config", "message"),
    [
        ("IMPALA", {}, "Rollout workers need the fast path"),
        ("DQN", {"batch_mode": "complete_episodes"}, "takes only truncate_episodes"),
        ("PPO", {"action_space": Corridor.action_space}, "Set both"),
        ("PPO", {"action_space": {"type": "discrete"}}, "must be a Gymnasium space in the script"),
    ],
)
def test_what_workers_cannot_do_is_refused(bench, algorithm, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Corridor, algorithm, launcher={"rollout_workers": 1}, **config)


def test_settings_that_workers_cannot_honour_are_named(bench):
    config = {"num_workers": 1, "monitor": True, "callbacks": {"on_episode_end": print}}
    notices = " ".join(
        bench.spec(
            Corridor, launcher={"rollout_workers": 1}, **config
        ).algorithm_spec.effective_plan.notices
    )
    assert all(
        text in notices
        for text in ("take the place of Ray's", "record no video", "episode callbacks")
    )
    with pytest.raises(UserError, match="applies only to rollout workers"):
        bench.spec(Corridor, launcher={"policy_store": "here"})
