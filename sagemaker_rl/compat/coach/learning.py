"""From the parameters of a preset's agent to the settings of our algorithm."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sagemaker_rl.compat.coach import networks
from sagemaker_rl.compat.coach.parameters import Clipping, Granularity, Rescaler, kind
from sagemaker_rl.compat.coach.schedules import points_of
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError

Config = dict[str, Any]

_NO_LIMIT = 1e30
_CLIPPING = {
    Clipping.ClipByGlobalNorm: "global_norm",
    Clipping.ClipByNorm: "norm",
    Clipping.ClipByValue: "value",
}
_LONGEST_FRAGMENT = 1000
"""Coach's agents also update at each episode's end, so a longer one means whole episodes."""
_FEWEST_STEPS = 10
_DUELING_WIDTH = 512
_OU_TIME_STEP = 0.01


class Learning:
    def __init__(
        self,
        agent: Any,
        run: str,
        spaces: AgentSpaces | None,
        heatup_steps: Callable[[], int],
        in_steps: Callable[[Any], int],
        workers: int,
    ) -> None:
        """`in_steps` converts what a preset counts in steps or in episodes."""
        self._agent = agent
        self._run = run
        self._observation = spaces.observation if spaces else None
        has_real_actions = spaces is not None and spaces.action.kind == "box"
        self._free_log_std = {"free_log_std": True} if has_real_actions else {}
        self._heatup_steps = heatup_steps
        self._in_steps = in_steps
        self._workers = workers
        self._algorithm = agent.algorithm
        self._networks = agent.network_wrappers
        self._main = next(iter(self._networks.values()))

    def config(self) -> Config:
        own = {
            "PPO": self._ppo,
            "A2C": self._with_critic,
            "PG": self._policy_gradient,
            "ACER": self._acer,
            "DQN": self._dqn,
            "Rainbow": self._dqn,
            "QRDQN": self._dqn,
            "NEC": self._nec,
            "BCQ": self._bcq,
            "BC": self._cloning,
            "DDPG": self._ddpg,
            "TD3": self._ddpg,
            "SAC": self._sac,
        }[self._run]()
        model = networks.model_of(self._main, self._observation) | own.pop("model", {})
        return {**self._optimiser(), "gamma": self._algorithm.discount, **own, "model": model}

    def _optimiser(self) -> Config:
        main = self._main
        if main.optimizer_type != "Adam":
            raise UserError(f"The preset's optimiser is {main.optimizer_type}. Set it to Adam.")
        betas = {"beta1": main.adam_optimizer_beta1, "beta2": main.adam_optimizer_beta2}
        config = {
            "adam_options": {"eps": main.optimizer_epsilon, **betas},
            "grad_clip": main.clip_gradients,
        }
        if main.clip_gradients:
            config["grad_clip_by"] = _CLIPPING[main.gradients_clipping_method]
        if self._run not in ("DDPG", "TD3", "SAC"):
            config["lr"] = main.learning_rate
        return config

    def _policy_gradient(self) -> Config:
        return {
            "entropy_coeff": self._algorithm.beta_entropy,
            "num_env_runners": 0,
            "model": self._free_log_std if self._run == "PG" else {},
            **(self._batch_of_steps() if self._run != "PPO" else {}),
        }

    def _batch_of_steps(self) -> Config:
        steps = self._algorithm.num_steps_between_gradient_updates
        episodes = self._algorithm.apply_gradients_every_x_episodes
        if steps <= _LONGEST_FRAGMENT:
            return {
                "train_batch_size": steps * self._workers,
                "num_envs_per_env_runner": self._workers,
            }
        return _whole_episodes(episodes * self._workers, _FEWEST_STEPS)

    def _with_critic(self) -> Config:
        rescaler = self._algorithm.policy_gradient_rescaler
        if rescaler not in (Rescaler.GAE, Rescaler.A_VALUE):
            raise UserError("The preset's `policy_gradient_rescaler` must be GAE or A_VALUE.")
        return self._policy_gradient() | {
            "lambda": self._algorithm.gae_lambda if rescaler is Rescaler.GAE else 1.0,
            "model": {"vf_share_layers": not self._main.use_separate_networks_per_head},
        }

    def _ppo(self) -> Config:
        algorithm = self._algorithm
        config = self._with_critic()
        config["model"] |= self._free_log_std
        clip = algorithm.clip_likelihood_ratio_using_epsilon
        config |= {
            "minibatch_size": self._main.batch_size,
            "num_epochs": algorithm.optimization_epochs,
            "vf_clip_param": _NO_LIMIT,
            "clip_param": clip or _NO_LIMIT,
            "use_kl_loss": algorithm.use_kl_regularization,
        }
        decay = points_of(algorithm.clipping_decay_schedule, factor=clip or 0)
        if any(value != (clip or 0) for _, value in decay):
            config["clip_param_schedule"] = decay
        if algorithm.use_kl_regularization and kind(self._agent) == "PPOAgentParameters":
            config["kl_coeff"] = algorithm.initial_kl_coefficient
            config["kl_target"] = algorithm.target_kl_divergence
        batch = algorithm.num_consecutive_playing_steps
        if kind(batch) == "EnvironmentEpisodes":
            return config | _whole_episodes(batch.num_steps, self._main.batch_size)
        return config | {"train_batch_size": self._in_steps(batch)}

    def _acer(self) -> Config:
        algorithm = self._algorithm
        return self._policy_gradient() | {
            "replay_ratio": algorithm.ratio_of_replay,
            "replay_start": algorithm.num_transitions_to_start_replay,
            "average_policy_decay": 1 - algorithm.rate_for_copying_weights_to_target,
            "importance_weight_truncation": algorithm.importance_weight_truncation,
            "use_trust_region": algorithm.use_trust_region_optimization,
            "max_kl_divergence": algorithm.max_KL_divergence,
            "replay_buffer_config": {"capacity": self._capacity()},
            "model": {"vf_share_layers": not self._main.use_separate_networks_per_head},
        }

    def _capacity(self) -> int:
        unit, size = self._agent.memory.max_size
        return int(size) if unit is Granularity.Transitions else self._in_steps((unit, size))

    def _replay(self) -> Config:
        algorithm = self._algorithm
        memory = self._agent.memory
        buffer = {"type": "EpisodeReplayBuffer", "capacity": self._capacity()}
        if kind(memory) == "PrioritizedExperienceReplayParameters":
            values = [value for _, value in points_of(memory.beta)]
            buffer |= {"type": "PrioritizedEpisodeReplayBuffer", "alpha": memory.alpha}
            buffer["beta"] = (values[0] + values[-1]) / 2
        steps = max(1, self._in_steps(algorithm.num_consecutive_playing_steps))
        updates = algorithm.num_consecutive_training_steps
        return {
            "replay_buffer_config": buffer,
            "train_batch_size": self._main.batch_size,
            "num_env_runners": 0,
            "rollout_fragment_length": steps,
            "training_intensity": self._main.batch_size * updates / steps,
            "num_steps_sampled_before_learning_starts": self._heatup_steps(),
            "heatup_using_network_decisions": algorithm.heatup_using_network_decisions,
            "n_step": max(1, algorithm.n_step),
        }

    def _target(self, steps_in_update: int) -> Config:
        period = self._algorithm.num_steps_between_copying_online_weights_to_target
        steps = self._in_steps(period) * (steps_in_update if kind(period) == "TrainingSteps" else 1)
        return {
            "tau": self._algorithm.rate_for_copying_weights_to_target,
            "target_network_update_freq": steps if steps > 1 else 0,
        }

    def _q_heads(self) -> Config:
        heads = list(map(kind, self._main.heads_parameters))
        is_dueling = self._run == "Rainbow" or "DuelingQHeadParameters" in heads
        model = {"head_fcnet_hiddens": [_DUELING_WIDTH] if is_dueling else []}
        return {"dueling": is_dueling, "model": model}

    def _loss(self) -> Config:
        return {"td_error_loss_fn": "huber" if self._main.replace_mse_with_huber_loss else "mse"}

    def _exploration(self) -> Config:
        exploration = self._agent.exploration
        name = kind(exploration)
        if name == "EGreedyParameters":
            return {"epsilon": points_of(exploration.epsilon_schedule, self._heatup_steps())}
        if name == "BoltzmannParameters":
            return {"exploration_temperature": points_of(exploration.temperature_schedule)[-1][1]}
        if name not in ("ParameterNoiseParameters", "GreedyParameters"):
            raise UserError(f"The preset's exploration must be EGreedyParameters, not {name}.")
        return {"noisy": name == "ParameterNoiseParameters", "epsilon": 0.0}

    def _dqn(self) -> Config:
        algorithm = self._algorithm
        config = self._replay() | self._exploration() | self._q_heads()
        config |= self._target(config["rollout_fragment_length"])
        config["double_q"] = kind(self._agent).startswith(("DDQN", "Rainbow"))
        if self._run == "QRDQN":
            return config | {"num_quantiles": algorithm.atoms}
        if hasattr(algorithm, "atoms"):
            atoms = {"num_atoms": algorithm.atoms, "v_min": algorithm.v_min}
            return config | atoms | {"v_max": algorithm.v_max}
        return config | self._loss()

    def _nec(self) -> Config:
        algorithm = self._algorithm
        config = self._replay() | self._exploration()
        # A return reaches no further than its fragment.
        config["rollout_fragment_length"] = max(config["n_step"], config["rollout_fragment_length"])
        if algorithm.dnd_size:
            config["memory_size"] = algorithm.dnd_size
        return config | {
            "num_neighbors": algorithm.number_of_knn,
            "tabular_lr": algorithm.new_value_shift_coefficient,
        }

    def _cloning(self) -> Config:
        return {"train_batch_size": self._main.batch_size}

    def _bcq(self) -> Config:
        config = self._cloning() | self._target(self._main.batch_size) | self._q_heads()
        config |= {**self._loss(), "softmax_temperature": self._main.softmax_temperature}
        method = getattr(self._algorithm, "action_drop_method_parameters", None)
        if kind(method) != "KNNParameters":
            config["bcq_threshold"] = method.mask_out_actions_threshold if method else 0.0
        return config

    def _with_q_critic(self, critic: Any, head: list[int]) -> Config:
        layers = networks.layers_of(critic, self._observation)
        config = self._replay() | self._target(1)
        config |= {"actor_lr": self._main.learning_rate, "critic_lr": critic.learning_rate}
        if hiddens := networks.widths(layers) + head:
            activation = layers[0]["activation"] if layers else "relu"
            config["model"] = {"critic_hiddens": hiddens, "critic_activation": activation}
        return config

    def _ddpg(self) -> Config:
        algorithm = self._algorithm
        critic = self._networks["critic"]
        config = self._with_q_critic(critic, []) | {"l2_reg": critic.l2_regularization}
        if self._run == "TD3":
            config["policy_delay"] = algorithm.update_policy_every_x_episode_steps
            config["target_noise"] = algorithm.policy_noise
            config["target_noise_clip"] = algorithm.noise_clipping
        noise = self._agent.exploration
        if kind(noise) == "OUProcessParameters":
            return config | {
                "noise_type": "ou",
                "ou_theta": noise.theta * _OU_TIME_STEP,
                "ou_sigma": noise.sigma * _OU_TIME_STEP**0.5,
            }
        if kind(noise) != "AdditiveNoiseParameters":
            raise UserError("The preset's exploration must be OUProcess or AdditiveNoise.")
        points = points_of(noise.noise_schedule)
        return config | {
            "noise_type": "gaussian",
            # Our actions count from -1 to 1.
            "noise_std": 2.0 if noise.noise_as_percentage_from_action_space else 1.0,
            "initial_noise_scale": points[0][1],
            "final_noise_scale": points[-1][1],
            **({"noise_scale_timesteps": points[-1][0]} if points[0][1] != points[-1][1] else {}),
        }

    def _sac(self) -> Config:
        """Coach's has a fixed temperature of 1, which is why its presets multiply the rewards."""
        critic = self._networks["q"]
        head = list(critic.heads_parameters[0].network_layers_sizes)
        return self._with_q_critic(critic, head) | {"initial_alpha": 1.0, "alpha_lr": 0.0}


def _whole_episodes(count: int, fewest_steps: int) -> Config:
    return {
        "train_batch_episodes": int(count),
        "train_batch_size": fewest_steps,
        "batch_mode": "complete_episodes",
    }
