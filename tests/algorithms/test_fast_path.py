"""The fast path is the same algorithm as RLlib's own, and a job can move between the two."""

import gymnasium
import numpy as np
import pytest
import torch
import tree
from bench import collect, learner_of, policy_learner_of, replay_of
from noise_envs import IMAGE, MASKED, REALS, VECTOR, Discrete, noise_env
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from toy_encoders import Normed
from toy_envs import Corridor

from sagemaker_rl.algorithms.engine.numpy_mlp import kernels
from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Dense, gradient_of
from sagemaker_rl.errors import SettingError
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.training.hosts.room import Room

STOCK = {"fast": False}


def pair(bench, *arguments, **config):
    """A fast trainer after an iteration, and a stock one that has loaded its checkpoint."""
    fast = bench.trained(*arguments, launcher={"fast": True}, **config)
    fast.save()
    return fast, bench.trainer(
        *arguments, folder=fast.spec.checkpoint_dir.parent, launcher=STOCK, **config
    )


def stock_step(learner, batch):
    """Its loss and gradients, after which it has made the update."""
    batch = {DEFAULT_POLICY: tree.map_structure(torch.as_tensor, batch)}
    losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    gradients = learner.compute_gradients(losses)
    flat = [
        torch.zeros_like(p) if gradients.get(p) is None else gradients[p] for p in learner._params
    ]
    flat = torch.cat([gradient.reshape(-1) for gradient in flat])
    learner.apply_gradients(learner.postprocess_gradients(gradients))
    return float(losses[DEFAULT_POLICY].detach()), flat


def assert_same_update(fast, loss, stock, expected):
    assert float(loss) == pytest.approx(expected[0], rel=1e-4, abs=1e-5)
    assert expected[1].abs().max() > 1e-3
    gradient = torch.cat([optimizer.gradient for optimizer in fast.optimizers])
    torch.testing.assert_close(gradient, expected[1], rtol=1e-3, atol=1e-5)
    fast.descend(float(loss), 1)
    for ours, theirs in zip(fast.host._params, stock._params, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("spaces", "model", "config", "in_numpy"),
    [
        ((VECTOR, Discrete(3)), {}, {"grad_clip": 0.05}, True),
        (
            (MASKED, Discrete(4)),
            {"vf_share_layers": True},
            {"grad_clip": 0.02, "grad_clip_by": "norm"},
            True,
        ),
        (
            (VECTOR, gymnasium.spaces.MultiDiscrete([2, 3])),
            {"fcnet_activation": "relu"},
            {"use_critic": False},
            True,
        ),
        (
            (VECTOR, REALS),
            {"log_std_clip_param": 0.2},
            {"grad_clip": 0.01, "grad_clip_by": "value"},
            True,
        ),
        (
            (VECTOR, REALS),
            {"free_log_std": True, "head_fcnet_hiddens": [5]},
            {"use_kl_loss": False},
            True,
        ),
        ((IMAGE, REALS), {}, {"lr": 1e-3}, False),
        ((MASKED, Discrete(4)), {"encoder": Normed, "vf_share_layers": True}, {}, False),
        ((VECTOR, gymnasium.spaces.MultiDiscrete([2, 3])), {"encoder": Normed}, {}, False),
        ((VECTOR, gymnasium.spaces.Dict(fire=Discrete(3), turn=REALS)), {}, {}, False),
    ],
)
def test_ppo_has_the_stock_loss_gradients_and_update(bench, spaces, model, config, in_numpy):
    config = {
        "entropy_coeff": 0.1,
        "vf_loss_coeff": 0.7,
        "clip_param": 0.05,
        "vf_clip_param": 20,
    } | config
    trainer, other = pair(
        bench, noise_env(*spaces), model={"fcnet_hiddens": [16, 8], **model}, **config
    )
    fast = policy_learner_of(trainer)
    batch = collect(trainer.algorithm.env_runner)
    assert (fast.closed_form is not None) == in_numpy
    # As if the weights had moved on since the batch was sampled, so that ratios are clipped.
    batch.outputs[:] += np.random.default_rng(0).normal(0, 0.1, batch.outputs.shape)
    given = fast.columns_of(batch)
    old = fast.module.get_exploration_action_dist_cls().from_logits(torch.tensor(batch.outputs))
    actions = torch.tensor(batch.actions)
    if isinstance(spaces[1], gymnasium.spaces.Dict):
        actions = {"fire": actions[:, 0].long(), "turn": actions[:, 1:]}
    given |= {"actions": actions, "action_logp": old.logp(actions)}
    if in_numpy:
        columns = fast.closed_form.with_old_policy(fast.columns_of(batch))
        kl_coeff = float(fast.host.curr_kl_coeffs_per_module[DEFAULT_POLICY])
        loss = fast.closed_form.differentiate(columns, kl_coeff, 0.1)["total_loss"]
    else:
        loss = fast.differentiate(fast.tensors_of(batch))
    assert_same_update(fast, loss, learner_of(other), stock_step(learner_of(other), given))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("has_avx512", {False, torch.backends.mkldnn.is_available()})
def test_layers_of_all_kernels_give_what_torch_differentiates(
    bench, monkeypatch, activation, has_avx512
):
    """With 1,024 samples, the wide layers are large enough for torch's and the last is not."""
    monkeypatch.setattr(kernels, "_HAS_AVX512", has_avx512)
    model = {
        "fcnet_hiddens": [1024, 64, 8],
        "fcnet_activation": activation,
        "vf_share_layers": True,
    }
    fast = policy_learner_of(bench.trainer(noise_env(VECTOR, REALS), model=model))
    encoder = fast.module.encoder.encoder
    optimizer = fast.optimizers[0]
    inputs = torch.randn(1024, *VECTOR.shape, requires_grad=True)
    slope = torch.randn(1024, 8)
    outputs = encoder.net(inputs)
    by_inputs, *by_weights = torch.autograd.grad(outputs, [inputs, *encoder.parameters()], slope)

    layers = Dense(encoder, optimizer=optimizer)
    read_only = inputs.detach().numpy().T
    read_only.flags.writeable = False
    np.testing.assert_allclose(layers.forward(read_only).T, outputs.detach(), atol=1e-5)
    by_ours = layers.backward(slope.numpy().T, to_input=True)
    np.testing.assert_allclose(by_ours.T, by_inputs, atol=1e-5)
    for weights, expected in zip(encoder.parameters(), by_weights, strict=True):
        np.testing.assert_allclose(gradient_of(optimizer, weights), expected, atol=1e-3)


def test_value_targets_are_the_stock_ones_at_terminations_truncations_and_cuts(bench):
    config = {"num_envs_per_worker": 3, "lambda": 0.9, "gamma": 0.8, "clip_rewards": 2.0}
    fast, stock = pair(bench, noise_env(VECTOR, Discrete(2)), **config)
    batch = collect(fast.algorithm.env_runner)
    episodes = []
    assert batch.terminated.any() == 1
    assert batch.truncated.any() == 1
    assert (batch.terminated | batch.truncated).all() == 0
    for index, rows in enumerate(np.split(np.arange(len(batch)), np.cumsum(batch.lengths)[:-1])):
        episode = SingleAgentEpisode(
            observations=[*batch.observations[rows], batch.last_observations[index]],
            actions=list(batch.actions[rows]),
            rewards=list(batch.rewards[rows]),
            terminated=batch.terminated[index],
            truncated=batch.truncated[index],
            len_lookback_buffer=0,
        )
        episodes.append(episode.to_numpy())
    learner = learner_of(stock)
    made = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=episodes, shared_data={}
    )
    expected = made[DEFAULT_POLICY]["value_targets"][made[DEFAULT_POLICY]["loss_mask"]]
    np.testing.assert_allclose(
        policy_learner_of(fast).columns_of(batch)["value_targets"], expected, atol=1e-5
    )


@pytest.mark.parametrize(
    ("run", "spaces", "config"),
    [
        ("DQN", (VECTOR, Discrete(3)), {"grad_clip": 0.1}),
        (
            "DQN",
            (MASKED, Discrete(4)),
            {"dueling": False, "double_q": False, "td_error_loss_fn": "mse"},
        ),
        (
            "DQN",
            (MASKED, Discrete(4)),
            {"model": {"fcnet_hiddens": [8], "head_fcnet_hiddens": [4]}},
        ),
        ("DQN", (VECTOR, Discrete(3)), {"num_atoms": 7, "v_min": -4, "v_max": 5}),
        ("DQN", (IMAGE, Discrete(2)), {"lr": 1e-3}),
        ("DQN", (MASKED, Discrete(4)), {"model": {"encoder": Normed}}),
        ("SAC", (VECTOR, Discrete(3)), {"target_entropy": 0.5}),
        ("SAC", (VECTOR, REALS), {"model": {"encoder": Normed, "critic_hiddens": [8]}}),
        ("SAC", (VECTOR, REALS), {"grad_clip": 0.1}),
        ("SAC", (VECTOR, REALS), {"twin_q": False, "target_entropy": 0.5}),
        ("SAC", (VECTOR, REALS), {"model": {"fcnet_hiddens": [8], "fusionnet_hiddens": [8]}}),
    ],
)
def test_dqn_and_sac_have_the_stock_loss_gradients_errors_and_update(bench, run, spaces, config):
    trainer, other = pair(bench, noise_env(*spaces), run, gamma=0.5, n_step=2, **config)
    fast = policy_learner_of(trainer)
    stock = learner_of(other)
    batch = replay_of(trainer).sample(64, 2, 0.5, beta=0.4)
    assert set(batch.discounts) == {0, 0.25, 0.5}
    assert batch.weights.std() > 0
    given = {
        "obs": batch.observations,
        "new_obs": batch.next_observations,
        "terminateds": batch.discounts == 0,
    }
    given |= {"actions": batch.actions, "rewards": batch.rewards, "weights": batch.weights}
    torch.manual_seed(0)
    expected = stock_step(stock, given | {"n_step": np.where(batch.discounts == 0.5, 1, 2)})
    torch.manual_seed(0)
    loss, errors = fast.differentiate(batch)
    assert_same_update(fast, loss, stock, expected)
    np.testing.assert_allclose(
        errors, stock.metrics.peek((DEFAULT_POLICY, "td_error"))[0], rtol=1e-3, atol=1e-4
    )


@pytest.mark.parametrize(
    ("run", "config"),
    [
        ("PPO", {"train_batch_size": 120, "minibatch_size": 50, "num_epochs": 5}),
        (
            "DQN",
            {"training_intensity": 24, "target_network_update_freq": 16, "num_envs_per_worker": 2},
        ),
        ("DQN", {"training_intensity": 4, "timesteps_per_iteration": 50}),
    ],
)
def test_both_paths_sample_and_learn_as_much(bench, run, config):
    env = type(
        "Endless",
        (Corridor,),
        {"__init__": lambda self, _: Corridor.__init__(self, {"length": -1})},
    )
    fast, stock = (
        bench.trained(env, run, iterations=2, launcher={"fast": f}, **config) for f in (True, False)
    )
    assert fast.row["timesteps_total"] == stock.row["timesteps_total"]
    ours, theirs = (trainer.row["learners"][DEFAULT_POLICY] for trainer in (fast, stock))
    assert ours.get("num_target_updates", 0) == theirs.get("num_target_updates", 0)
    # RLlib's PPO pads each fragment with a step, and so begins one more minibatch.
    extra = 2 * 50 if run == "PPO" else 0
    assert (
        ours["num_module_steps_trained_lifetime"]
        == theirs["num_module_steps_trained_lifetime"] - extra
    )


@pytest.mark.parametrize("first_is_fast", [True, False])
@pytest.mark.parametrize(
    ("run", "actions"), [("PPO", Discrete(2)), ("DQN", Discrete(2)), ("SAC", REALS)]
)
def test_a_checkpoint_resumes_on_the_other_path(bench, run, actions, first_is_fast):
    options = {"folder": bench.folder / "job", "observation_filter": "MeanStdFilter"}
    first = bench.trained(
        noise_env(VECTOR, actions), run, launcher={"fast": first_is_fast}, **options
    )
    first.save()
    second = bench.trainer(
        noise_env(VECTOR, actions), run, launcher={"fast": not first_is_fast}, **options
    )
    for name, optimizer in learner_of(first)._named_optimizers.items():
        torch.testing.assert_close(
            learner_of(second)._named_optimizers[name].state_dict()["state"],
            optimizer.state_dict()["state"],
        )
    heads = (
        getattr(t.algorithm.env_runner.module, "af" if run == "DQN" else "pi")
        for t in (first, second)
    )
    torch.testing.assert_close(*(head.state_dict() for head in heads))
    if run != "PPO":
        assert (
            second.algorithm.local_replay_buffer.get_num_timesteps() == first.row["timesteps_total"]
        )
    second.iterate()
    assert second.row["timesteps_total"] == 2 * first.row["timesteps_total"]
    bench.publish(second)


def test_complete_episodes_are_whole_and_none_is_thrown_away(bench):
    trainer = bench.trainer(
        noise_env(VECTOR, Discrete(2)), batch_mode="complete_episodes", num_envs_per_worker=3
    )
    batches = [collect(trainer.algorithm.env_runner) for _ in range(2)]
    assert [list(batch.lengths) for batch in batches] == [[7, 7, 7]] * 2
    assert [(batch.terminated.all(), batch.truncated.all()) for batch in batches] == [
        (True, False),
        (False, True),
    ]


def test_the_actor_samples_from_the_modules_own_distribution(bench):
    for actions in (Discrete(3), REALS):
        runner = bench.trained(noise_env(VECTOR, actions)).algorithm.env_runner
        observations = np.tile(np.float32([0.5, -1, 0.2]), (20_000, 1))
        drawn, outputs, _ = runner.make_actor(DEFAULT_POLICY, 0).act(
            observations, 0, [0] * len(observations)
        )
        expected = runner.module.forward_exploration({"obs": torch.tensor(observations)})[
            "action_dist_inputs"
        ]
        np.testing.assert_allclose(outputs, expected.detach(), atol=1e-5)
        theirs = (
            runner.module.get_exploration_action_dist_cls().from_logits(expected).sample().numpy()
        )
        for moment in (np.mean, np.std):
            np.testing.assert_allclose(moment(drawn, axis=0), moment(theirs, axis=0), atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["PPO", "DQN"])
def test_two_learners_stay_in_step_and_a_remote_runner_gets_their_weights(bench, run):
    options = {
        "num_learners": 2,
        "num_workers": 1,
        "num_cpus_per_learner": 0.5,
        "launcher": {"fast": True},
    }
    algorithm = bench.trainer(Corridor, run, **options).algorithm

    def weights():
        answers = algorithm.learner_group.foreach_learner(
            lambda learner: learner.policies[DEFAULT_POLICY].optimizers[0].weights.numpy().copy()
        )
        return [answer.get() for answer in answers]

    before = weights()
    algorithm.train()
    first, second = weights()
    assert np.array_equal(first, second)
    assert not np.array_equal(first, before[0])
    (acting,) = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: next(runner.module.parameters()).detach().numpy().ravel(),
        local_env_runner=False,
    )
    assert np.array_equal(acting, first[: len(acting)])


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"run": type("Mine", (PPO,), {})}, "a class of the script's own"),
        ({"run": "APPO"}, "it has no APPO"),
        ({"callbacks": {"on_sample_end": lambda info: None}}, "reads the sampled batch"),
        ({"restart_failed_sub_environments": True}, "`restart_failed_sub_environments` is set"),
    ],
)
def test_a_job_that_cannot_be_fast_says_why(bench, config, reason):
    spec = bench.spec(Corridor, **config)
    assert not spec.algorithm_spec.is_fast
    assert reason in spec.plan.notices[-1]
    with pytest.raises(SettingError, match=reason):
        bench.spec(Corridor, launcher={"fast": True}, **config)


@pytest.mark.parametrize(
    ("env", "cpus", "config", "expected"),
    [
        ("CartPole-v1", 2, {}, (0, 8, 2)),
        ("CartPole-v1", 5, {}, (4, 5, 5)),
        ("CartPole-v1", 64, {}, (20, 1, 8)),
        (Corridor, 5, {}, (4, 1, 5)),
        (
            "CartPole-v1",
            5,
            {"num_workers": 1, "num_envs_per_worker": 2, "num_cpus_for_driver": 3},
            (1, 2, 3),
        ),
    ],
)
def test_runners_envs_and_threads_suit_the_machine(bench, monkeypatch, env, cpus, config, expected):
    monkeypatch.delenv("OMP_NUM_THREADS")
    spec = bench.spec(env, host=Room(cpus, 0), bare=True, **config)
    placement = spec.algorithm_spec.placement
    counts = (placement.num_env_runners, placement.num_envs_per_env_runner)
    assert (*counts, placement.threads) == expected
