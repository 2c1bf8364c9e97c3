"""Coach's agents that we have an algorithm for, with the defaults that Coach gave them."""

from __future__ import annotations

from typing import Any

from sagemaker_rl.compat.coach import parameters as p

ALGORITHMS: dict[str, str] = {}
"""By the class of an agent's parameters, our `run`."""

_Algorithm = p.holder(
    "AlgorithmParameters",
    discount=0.99,
    num_consecutive_playing_steps=p.Steps(1),
    num_consecutive_training_steps=1,
    heatup_using_network_decisions=False,
    num_steps_between_copying_online_weights_to_target=p.Steps(1),
    rate_for_copying_weights_to_target=1.0,
    apply_gradients_every_x_episodes=5,
    beta_entropy=0,
    n_step=-1,
)
_Network = p.holder(
    "NetworkParameters",
    input_embedders_parameters={"observation": p.Embedder()},
    middleware_parameters=p.Middleware(),
    heads_parameters=[p.BY_NAME["HeadParameters"]() for _ in ("value", "policy")],
    use_separate_networks_per_head=False,
    learning_rate=2.5e-4,
    batch_size=32,
    optimizer_type="Adam",
    optimizer_epsilon=1e-4,
    adam_optimizer_beta1=0.9,
    adam_optimizer_beta2=0.99,
    clip_gradients=None,
    gradients_clipping_method=p.Clipping.ClipByGlobalNorm,
    replace_mse_with_huber_loss=False,
    l2_regularization=0,
    softmax_temperature=1,
)
_Agent = p.holder(
    "AgentParameters",
    algorithm=None,
    network_wrappers={},
    exploration=None,
    memory=p.Replay(),
    input_filter=None,
    pre_network_filter=p.InputFilter(),
    output_filter=None,
    visualization=p.Visualization(),
)


def _agent(
    name: str, run: str, algorithm: dict[str, Any], networks: dict[str, Any], **others: Any
) -> None:
    wrappers = {key: _Network(**own) for key, own in networks.items()}
    name = f"{name}AgentParameters"
    p.holder(name, _Agent, algorithm=_Algorithm(**algorithm), network_wrappers=wrappers, **others)
    ALGORITHMS[name] = run


def _epsilon(final: float) -> Any:
    return p.EGreedy(epsilon_schedule=p.Linear(1, final, 1_000_000))


_TANH = {
    "input_embedders_parameters": {"observation": p.Embedder("tanh")},
    "middleware_parameters": p.Middleware("tanh"),
    "use_separate_networks_per_head": True,
}
_PPO = {"policy_gradient_rescaler": p.Rescaler.GAE, "beta_entropy": 0.01, "optimization_epochs": 10}
_agent(
    "ClippedPPO",
    "PPO",
    {
        **_PPO,
        "gae_lambda": 0.95,
        "use_kl_regularization": False,
        "clip_likelihood_ratio_using_epsilon": 0.2,
        "clipping_decay_schedule": p.Constant(1),
        "num_consecutive_playing_steps": p.Steps(2048),
    },
    {"main": {**_TANH, "batch_size": 64}},
)
_agent(
    "PPO",
    "PPO",
    {
        **_PPO,
        "gae_lambda": 0.96,
        "use_kl_regularization": True,
        "target_kl_divergence": 0.01,
        "initial_kl_coefficient": 1.0,
        "clip_likelihood_ratio_using_epsilon": None,
        "clipping_decay_schedule": p.Constant(1),
        "num_consecutive_playing_steps": p.Steps(5000),
    },
    {"actor": {**_TANH, "batch_size": 128}, "critic": {**_TANH, "batch_size": 128}},
)
_agent(
    "ActorCritic",
    "A2C",
    {
        "policy_gradient_rescaler": p.Rescaler.A_VALUE,
        "gae_lambda": 0.96,
        "num_steps_between_gradient_updates": 5000,
    },
    {"main": {"clip_gradients": 40.0}},
)
_agent("PolicyGradients", "PG", {"num_steps_between_gradient_updates": 20_000}, {"main": {}})
_agent(
    "ACER",
    "ACER",
    {
        "num_steps_between_gradient_updates": 5000,
        "ratio_of_replay": 4,
        "num_transitions_to_start_replay": 10_000,
        "rate_for_copying_weights_to_target": 0.01,
        "importance_weight_truncation": 10.0,
        "use_trust_region_optimization": True,
        "max_KL_divergence": 1.0,
    },
    {"main": {"clip_gradients": 40.0}},
)

_DQN = {
    "num_consecutive_playing_steps": p.Steps(4),
    "num_steps_between_copying_online_weights_to_target": p.Steps(10_000),
}
_DOUBLE = {**_DQN, "num_steps_between_copying_online_weights_to_target": p.Steps(30_000)}
_ATOMS = {**_DQN, "atoms": 51, "v_min": -10.0, "v_max": 10.0}
_HUBER = {"main": {"replace_mse_with_huber_loss": True}}
_agent("DQN", "DQN", _DQN, _HUBER, exploration=_epsilon(0.1))
_agent("DDQN", "DQN", _DOUBLE, _HUBER, exploration=_epsilon(0.01))
_agent("CategoricalDQN", "DQN", _ATOMS, _HUBER, exploration=_epsilon(0.01))
_agent(
    "DDQNBCQ",
    "BCQ",
    {**_DOUBLE, "action_drop_method_parameters": p.BY_NAME["KNNParameters"]()},
    _HUBER,
    exploration=_epsilon(0.01),
)
_agent(
    "QuantileRegressionDQN",
    "QRDQN",
    {**_DQN, "atoms": 200},
    {"main": {"learning_rate": 5e-5, "optimizer_epsilon": 0.01 / 32}},
    exploration=_epsilon(0.01),
)
_agent(
    "RainbowDQN",
    "Rainbow",
    {**_ATOMS, "n_step": 3},
    {"main": {"middleware_parameters": p.Middleware(scheme=p.MiddlewareScheme.Empty)}},
    exploration=p.BY_NAME["ParameterNoiseParameters"](),
    memory=p.Prioritised(),
)
_agent(
    "NEC",
    "NEC",
    {
        "num_consecutive_playing_steps": p.Steps(4),
        "dnd_size": None,
        "number_of_knn": 50,
        "new_value_shift_coefficient": 0.1,
        "n_step": 100,
    },
    {"main": {}},
    exploration=p.EGreedy(epsilon_schedule=p.Constant(0.1)),
    memory=p.Replay(max_size=(p.Granularity.Transitions, 100_000)),
)
_agent("BC", "BC", {}, {"main": {}}, exploration=p.EGreedy())

_TORCH_ADAM = {"adam_optimizer_beta2": 0.999, "optimizer_epsilon": 1e-8}
_WITH_ACTION = {
    "input_embedders_parameters": {
        "observation": p.Embedder(),
        "action": p.Embedder(scheme=p.EmbedderScheme.Shallow),
    }
}
_agent(
    "DDPG",
    "DDPG",
    {"rate_for_copying_weights_to_target": 0.001},
    {
        "actor": {**_TORCH_ADAM, "batch_size": 64, "learning_rate": 1e-4},
        "critic": {**_TORCH_ADAM, **_WITH_ACTION, "batch_size": 64, "learning_rate": 1e-3},
    },
    exploration=p.OuProcess(),
)
_agent(
    "TD3",
    "TD3",
    {
        "rate_for_copying_weights_to_target": 0.005,
        "update_policy_every_x_episode_steps": 2,
        "policy_noise": 0.2,
        "noise_clipping": 0.5,
    },
    {
        "actor": {**_TORCH_ADAM, "batch_size": 100, "learning_rate": 1e-3},
        "critic": {**_TORCH_ADAM, **_WITH_ACTION, "batch_size": 100, "learning_rate": 1e-3},
    },
    exploration=p.Noise(noise_as_percentage_from_action_space=False),
)
_SAC = {"batch_size": 256, "learning_rate": 3e-4}
_agent(
    "SoftActorCritic",
    "SAC",
    {"rate_for_copying_weights_to_target": 0.005},
    {
        "policy": _SAC,
        "q": {
            **_SAC,
            "input_embedders_parameters": {"observation": p.Embedder("relu", [])},
            "middleware_parameters": p.Middleware(scheme=[]),
            "heads_parameters": [p.BY_NAME["SACQHeadParameters"]()],
        },
        "v": _SAC,
    },
)
