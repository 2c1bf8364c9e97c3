"""Each loss against the paper's formula, worked out here one sample at a time, with no Ray."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from bench import Bench, collect
from noise_envs import REALS, VECTOR, Discrete, noise_env

from sagemaker_rl.algorithms.engine.replay import ArrayReplay
from sagemaker_rl.algorithms.networks.episodic_memory import EpisodicMemory

GAMMA = 0.9


@pytest.fixture
def build(tmp_path):
    def build(run, actions, **config):
        env = noise_env(VECTOR, actions)
        runner, learner = Bench(tmp_path).runner_and_learner(env, run, gamma=GAMMA, **config)
        return runner, learner.policies["default_policy"]

    return build


def draw(parts, n_step=1, alpha=None):
    """With an `alpha`, the samples have uneven weights."""
    buffer = ArrayReplay(capacity=1000, alpha=alpha)
    buffer.rng = np.random.default_rng(0)
    for part in parts:
        buffer.add(part)
    buffer.sample(32, n_step, GAMMA, beta=0.4)
    buffer.update_priorities(np.linspace(0.1, 3, 32))
    return buffer.sample(32, n_step, GAMMA, beta=0.4)


def play(runner):
    return [collect(runner) for _ in range(15)]


def seen(observations):
    return {"obs": torch.tensor(np.array(observations))}


def fragments(batch):
    """The rows of each, its last observation, and whether it terminated."""
    rows = np.split(np.arange(len(batch)), np.cumsum(batch.lengths)[:-1])
    return zip(rows, batch.last_observations, batch.terminated, strict=True)


@pytest.mark.parametrize(("run", "has_critic"), [("A2C", True), ("PG", False)])
def test_a2c_and_pg(build, run, has_critic):
    runner, learner = build(run, Discrete(3), entropy_coeff=0.3)
    batch = collect(runner)
    module = learner.module

    def value(observation):
        return module.compute_values(seen([observation])).item() if has_critic else 0.0

    advantages = []
    for rows, last, terminated in fragments(batch):
        for start, row in enumerate(rows):
            rest = [*batch.rewards[rows[start:]], 0 if terminated else value(last)]
            advantages.append(
                sum(GAMMA**k * reward for k, reward in enumerate(rest))
                - value(batch.observations[row])
            )
    advantages = np.array(advantages)
    value_loss = 0.5 * 0.5 * np.mean(advantages**2) * has_critic
    advantages = advantages if has_critic else (advantages - advantages.mean()) / advantages.std()
    p = (
        module.forward_inference(seen(batch.observations))["action_dist_inputs"]
        .softmax(1)
        .detach()
        .numpy()
    )
    gain = np.mean(np.log(p[np.arange(len(batch)), batch.actions]) * advantages)
    expected = -gain + value_loss + 0.3 * np.mean(np.sum(p * np.log(p), axis=1))
    assert learner.differentiate(learner.tensors_of(batch)) == pytest.approx(
        expected, rel=1e-3, abs=1e-4
    )


@pytest.mark.parametrize("run", ["TD3", "DDPG"])
def test_td3_and_ddpg(build, run):
    runner, learner = build(run, REALS, target_noise=1.0)
    batch = draw(play(runner))
    for _ in range(4):
        learner.host.learn({learner.name: {"batch": batch}}, env_steps=100, reward_scales={})
    critics = ["qf", "qf_twin"] if run == "TD3" else ["qf"]

    def through(name, *inputs):
        layers = (
            *getattr(learner.module, f"{name}_encoder").net.mlp,
            *getattr(learner.module, name).net.mlp,
        )
        return (
            torch.nn.Sequential(*layers)(torch.tensor(np.concatenate(inputs), dtype=torch.float32))
            .detach()
            .numpy()
        )

    torch.manual_seed(0)
    noise = torch.randn(batch.actions.shape).numpy() * (run == "TD3")
    critic_loss = 0
    actor_loss = 0
    for observation, action, reward, after, discount, _, own in zip(
        *vars(batch).values(), noise, strict=True
    ):
        next_action = np.clip(np.tanh(through("target_pi", after)) + np.clip(own, -0.5, 0.5), -1, 1)
        target = reward + discount * min(
            through(f"target_{name}", after, next_action)[0] for name in critics
        )
        critic_loss += sum(
            (through(name, observation, action)[0] - target) ** 2 for name in critics
        ) / len(noise)
        actor_loss -= through("qf", observation, np.tanh(through("pi", observation)))[0] / len(
            noise
        )
    critic = learner.optimizers[0]
    actor = learner.optimizers[-1]
    assert (critic.steps, actor.steps) == (4, 2 if run == "TD3" else 4)
    learner.config.__dict__["policy_delay"] = 1
    torch.manual_seed(0)
    assert learner.differentiate(batch)[0] == pytest.approx(critic_loss + actor_loss, rel=1e-4)


def test_quantile_regression(build):
    runner, learner = build("QRDQN", Discrete(3), num_quantiles=4)
    batch = draw(play(runner))
    expected = 0
    for observation, action, reward, after, discount, _ in zip(*vars(batch).values(), strict=True):
        now = learner.module.compute_q_values(seen([observation]))["quantiles"][0, action].tolist()
        following = max(
            learner.module.forward_target(seen([after]))["quantiles"][0].tolist(), key=sum
        )
        for level, estimate in zip((1 / 8, 3 / 8, 5 / 8, 7 / 8), now, strict=True):
            for error in (reward + discount * value - estimate for value in following):
                huber = error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5
                expected += abs(level - (error < 0)) * huber / 4 / len(batch.rewards)
    assert learner.differentiate(batch)[0] == pytest.approx(expected, rel=1e-4)


def test_rainbow(build):
    runner, learner = build("Rainbow", Discrete(3), num_atoms=5, v_min=-4, v_max=4)
    batch = draw(play(runner), learner.config.n_step, alpha=0.6)
    module = learner.module
    expected = 0
    assert pytest.approx(batch.discounts[batch.discounts > 0].min()) == GAMMA**3
    noisy_loss = learner.differentiate(batch)[0]
    for name, parameter in module.named_parameters():
        parameter.data *= 0 if name.endswith("_sigma") else 1
    for observation, action, reward, after, discount, weight in zip(
        *vars(batch).values(), strict=True
    ):
        best = module.compute_q_values(seen([after]))["qf_preds"][0].argmax()
        features = module.encoder(seen([observation]))["encoder_out"]
        advantages = module.af(features).reshape(3, 5)
        log_p = (
            (module.vf(features)[0] + advantages[action] - advantages.mean(0))
            .log_softmax(0)
            .tolist()
        )
        for atom, p in zip(
            (-4, -2, 0, 2, 4),
            module.forward_target(seen([after]))["qf_probs"][0, best],
            strict=True,
        ):
            place = (min(max(reward + discount * atom, -4), 4) + 4) / 2
            below = min(math.floor(place), 3)
            share = float(p) * weight / len(batch.rewards)
            expected -= share * (
                (below + 1 - place) * log_p[below] + (place - below) * log_p[below + 1]
            )
    assert learner.differentiate(batch)[0] == pytest.approx(expected, rel=1e-4)
    assert noisy_loss != pytest.approx(expected, rel=1e-4)


def test_acer_gradient_with_retrace_bias_correction_and_the_trust_region(build):
    limit = 1.2
    delta = 0.3
    settings = {
        "importance_weight_truncation": limit,
        "max_kl_divergence": delta,
        "entropy_coeff": 0,
    }
    runner, learner = build("ACER", Discrete(3), **settings)
    batch = collect(runner)
    module = learner.module
    loss = 0
    bounded = 0
    batch.outputs[:] += np.random.default_rng(0).normal(0, 1, batch.outputs.shape)
    for rows, last, terminated in fragments(batch):
        pi, q = module.probabilities_and_q(seen([last])["obs"])
        following = 0 if terminated else float((pi * q).sum().detach())
        for row in rows[::-1]:
            observation = seen([batch.observations[row]])["obs"]
            action = batch.actions[row]
            (live_pi,), (live_q,) = module.probabilities_and_q(observation)
            pi = live_pi.detach()
            q = live_q.detach()
            rho = pi / torch.tensor(batch.outputs[row]).softmax(0)
            value = pi @ q
            target = batch.rewards[row] + GAMMA * following
            following = min(1, rho[action]) * (target - q[action]) + value
            g = (1 - limit / rho).clamp(min=0) * (q - value)
            g[action] += min(limit, rho[action]) * (target - value) / pi[action]
            k = -module.average_probabilities(observation)[0] / pi
            bounded += k @ g > delta
            g -= max(0, (k @ g - delta) / (k @ k)) * k
            loss += (0.5 * 0.5 * (live_q[action] - target) ** 2 - live_pi @ g) / len(batch)
    assert 0 < bounded < len(batch)
    expected = torch.cat(
        [part.flatten() for part in torch.autograd.grad(loss, learner.optimizers[0].parameters)]
    )
    learner.differentiate_batch(batch)
    torch.testing.assert_close(learner.optimizers[0].gradient, expected, rtol=1e-3, atol=1e-4)


def test_nec_remembers_n_step_returns_and_regresses_on_them(build):
    runner, learner = build("NEC", Discrete(3), n_step=3, rollout_fragment_length=20)
    for steps in (20, 40, 60):
        learner.remember(collect(runner, steps), steps)
    batch = collect(runner)
    expected = []

    def q_values(observations):
        return learner.module.compute_q_values(seen(observations))["qf_preds"].detach().numpy()

    for rows, last, terminated in fragments(batch):
        values = [
            *q_values(batch.observations[rows]).max(axis=1),
            0 if terminated else q_values([last]).max(),
        ]
        for start in range(len(rows)):
            rewards = batch.rewards[rows[start : start + 3]]
            expected.append(
                sum(GAMMA**k * x for k, x in enumerate([*rewards, values[start + len(rewards)]]))
            )
    np.testing.assert_allclose(learner.remember(batch, 1000), expected, rtol=1e-3, atol=1e-3)
    drawn = draw([replace(batch, rewards=np.float32(expected))])
    errors = (
        q_values(drawn.observations)[np.arange(len(drawn.actions)), drawn.actions] - drawn.rewards
    )
    assert learner.differentiate(drawn)[0] == pytest.approx(np.mean(errors**2), rel=1e-3)


def test_the_episodic_memory_is_bounded_and_weighs_neighbours_by_nearness():
    memory = EpisodicMemory(actions=2, capacity=3, key_size=1, neighbours=2)

    def write(key, value, now):
        memory.write(
            torch.tensor([[key]]), torch.tensor([1]), torch.tensor([value]), rate=0.25, now=now
        )

    for now, (key, value) in enumerate(
        [(0.0, 4.0), (1.0, 10.0), (5.0, 7.0), (0.0, 8.0), (2.0, 20.0)], start=1
    ):
        write(key, value, now)
    # The key 0 was met again, so 1 had been idle longest.
    assert sorted(zip(memory.keys[3:, 0].tolist(), memory.returns[3:].tolist(), strict=True)) == [
        (0, 5),
        (2, 20),
        (5, 7),
    ]
    kernel = 1 / (np.array([0.5, 1.5, 4.5]) ** 2 + 1e-3)
    expected = np.average([5, 20, 7], weights=kernel - 0.999 * kernel[-1])
    assert memory(torch.tensor([[0.5]]))[0].tolist() == [0, pytest.approx(expected)]
