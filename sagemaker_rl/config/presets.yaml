# `make golden` holds each preset to its bar. Where a preset evaluates, it publishes its best checkpoint by that score.
# Most values started from those of the RL Baselines3 Zoo.

ppo-cartpole:
  bar: 495
  budget: {timesteps_total: 100000}
  training:
    env: CartPole-v1
    run: PPO
    config:
      num_env_runners: 0
      num_envs_per_env_runner: 10
      train_batch_size: 500
      minibatch_size: 250
      num_epochs: 20
      min_sample_timesteps_per_iteration: 2000
      lr: [[0, 0.001], [100000, 0.0]]
      gamma: 0.98
      lambda: 0.8
      clip_param: 0.2
      vf_clip_param: 1000000
      vf_loss_coeff: 0.5
      grad_clip: 0.5
      use_kl_loss: false
      model_config: {fcnet_hiddens: [64, 64]}

dqn-cartpole:
  bar: 475
  budget: {timesteps_total: 50000}
  training: &dqn-training
    env: CartPole-v1
    run: DQN
    stop: {evaluation_return_mean: 500}
    checkpoint_freq: 1
    checkpoint_score_attr: evaluation_return_mean
    config:
      <<: &q-learning
        num_env_runners: 0
        train_batch_size: 64
        rollout_fragment_length: 250
        training_intensity: 32
        min_sample_timesteps_per_iteration: 2000
        target_network_update_freq: 10
        grad_clip: 10
        evaluation_interval: 1
        evaluation_duration: 20
        evaluation_config: {num_envs_per_env_runner: 20}
      lr: 0.0023
      epsilon: [[0, 1.0], [8000, 0.04]]
      dueling: false
      replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 50000}
      model_config: {fcnet_hiddens: [256, 256], fcnet_activation: relu}

qrdqn-cartpole:
  bar: 475
  budget: {timesteps_total: 50000}
  training:
    <<: *dqn-training
    run: QRDQN
    config:
      <<: *q-learning
      num_quantiles: 10
      lr: 0.0023
      epsilon: [[0, 1.0], [8000, 0.04]]
      model_config: {fcnet_hiddens: [256, 256], fcnet_activation: relu}

rainbow-cartpole:
  bar: 475
  budget: {timesteps_total: 50000}
  training:
    <<: *dqn-training
    run: Rainbow
    config:
      <<: *q-learning
      lr: 0.002
      v_min: 0
      v_max: 100
      model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu}

a2c-cartpole:
  bar: 150
  budget: {timesteps_total: 100000}
  training:
    env: CartPole-v0
    run: A2C
    stop: {episode_reward_mean: 195}
    config:
      num_envs_per_env_runner: 8
      train_batch_size: 80
      min_sample_timesteps_per_iteration: 2000
      lr: 0.002
      gamma: 0.98
      entropy_coeff: 0.0
      metrics_num_episodes_for_smoothing: 30
      model_config: {fcnet_hiddens: [64, 64]}

acer-cartpole:
  bar: 150
  budget: {episodes_total: 300}
  training:
    env: CartPole-v0
    run: ACER
    stop: {episode_reward_mean: 195, episodes_total: 285}  # The last iteration may end several more.
    config:
      train_batch_size: 50
      min_sample_timesteps_per_iteration: 200
      replay_ratio: 8
      replay_start: 300
      lr: 0.001
      gamma: 0.98
      metrics_num_episodes_for_smoothing: 20
      model_config: {fcnet_hiddens: [64, 64]}

nec-cartpole:
  bar: 150
  budget: {episodes_total: 300}
  training:
    env: CartPole-v0
    run: NEC
    stop: {episode_reward_mean: 180, episodes_total: 285}
    config:
      min_sample_timesteps_per_iteration: 200
      metrics_num_episodes_for_smoothing: 20
      observation_filter: MeanStdFilter
      model_config: {fcnet_hiddens: [64]}

sac-pendulum:
  bar: -170
  budget: {timesteps_total: 20000}
  training:
    env: Pendulum-v1
    run: SAC
    config: &pendulum
      lr: 0.001
      gamma: 0.98
      train_batch_size: 128
      num_steps_sampled_before_learning_starts: 1000
      min_sample_timesteps_per_iteration: 1000
      replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 20000}
      model_config: {fcnet_hiddens: [64, 64], fcnet_activation: relu}

td3-pendulum:
  bar: -170
  budget: {timesteps_total: 20000}
  training:
    env: Pendulum-v1
    run: TD3
    config: {<<: *pendulum, lr: 0.002, tau: 0.01}

ddpg-pendulum:
  bar: -170
  budget: {timesteps_total: 20000}
  training:
    env: Pendulum-v1
    run: DDPG
    config: {<<: *pendulum, noise_type: gaussian}

ppo-lunarlander:
  bar: 230
  budget: {timesteps_total: 1000000}
  training:
    env: LunarLander-v3
    run: PPO
    stop: {episode_reward_mean: 255}
    config:
      num_env_runners: 0
      num_envs_per_env_runner: 16
      train_batch_size: 8000
      minibatch_size: 250
      num_epochs: 8
      lr: [[0, 0.001], [1000000, 0.0002]]
      gamma: 0.999
      lambda: 0.98
      clip_param: 0.2
      entropy_coeff: 0.01
      vf_clip_param: 1000000
      observation_filter: MeanStdFilter
      model_config: {fcnet_hiddens: [64, 64]}

ppo-reacher:
  bar: 15
  budget: {timesteps_total: 1000000}
  training:
    env: ReacherBulletEnv-v0
    run: PPO
    stop: {timesteps_total: 600000}
    config:
      num_env_runners: 0
      num_envs_per_env_runner: 8
      train_batch_size: 4800
      minibatch_size: 200
      num_epochs: 10
      lr: [[0, 0.0006], [600000, 0.0]]
      gamma: 0.95
      lambda: 0.8
      clip_param: 0.2
      use_kl_loss: false
      vf_clip_param: 1000
      grad_clip: 0.5
      observation_filter: MeanStdFilter
      model_config: {fcnet_hiddens: [128, 128], fcnet_activation: relu, free_log_std: true}

# Coach's golden tests. An episode lasts up to 1,000 steps.
ppo-invertedpendulum:
  bar: 400
  budget: {episodes_total: 1000}
  training:
    env: InvertedPendulum-v5
    run: PPO
    stop: {episode_reward_mean: 900, episodes_total: 900}
    config:
      <<: &mujoco-ppo
        num_env_runners: 0
        num_epochs: 10
        gamma: 0.99
        lambda: 0.95
        clip_param: 0.2
        use_kl_loss: false
        vf_clip_param: 1000000
        vf_loss_coeff: 0.5
        grad_clip: 0.5
        observation_filter: MeanStdFilter
        normalize_rewards: true
        model_config: {fcnet_hiddens: [64, 64], free_log_std: true}
      num_envs_per_env_runner: 2
      train_batch_size: 512
      minibatch_size: 64
      lr: 0.001
      metrics_num_episodes_for_smoothing: 10

sac-invertedpendulum:
  bar: 400
  budget: {episodes_total: 2200}
  training: &inverted-pendulum
    env: InvertedPendulum-v5
    run: SAC
    stop: {evaluation_return_mean: 1000, episodes_total: 2000}
    checkpoint_score_attr: evaluation_return_mean
    config: &balance
      <<: *pendulum
      replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 100000}
      observation_filter: MeanStdFilter
      evaluation_interval: 1
      evaluation_duration: 5

ddpg-invertedpendulum:
  bar: 400
  budget: {episodes_total: 3000}
  training:
    <<: *inverted-pendulum
    run: DDPG
    config: {<<: *balance, noise_type: gaussian}

# These four suit the other envs of their kind too. The bar is that of the env that is named.
ppo-mujoco:
  bar: 2000
  budget: {timesteps_total: 1000000}
  training:
    env: Hopper-v5
    run: PPO
    checkpoint_score_attr: evaluation_return_mean
    config:
      <<: *mujoco-ppo
      num_envs_per_env_runner: 8
      train_batch_size: 2000
      minibatch_size: 100
      min_sample_timesteps_per_iteration: 10000
      lr: [[0, 0.0004], [1000000, 0.0]]
      evaluation_interval: 5
      evaluation_duration: 8
      evaluation_config: {num_envs_per_env_runner: 8}

sac-mujoco:
  bar: 2000
  budget: {timesteps_total: 1000000}
  takes_hours: true
  training:
    env: Hopper-v5
    run: SAC
    checkpoint_score_attr: evaluation_return_mean
    config:
      lr: 0.0003
      gamma: 0.99
      tau: 0.005
      train_batch_size: 256
      num_steps_sampled_before_learning_starts: 5000
      min_sample_timesteps_per_iteration: 5000
      evaluation_interval: 1
      evaluation_duration: 5
      replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 1000000}
      model_config: {fcnet_hiddens: [256, 256], fcnet_activation: relu}

ppo-atari:
  bar: 18
  budget: {timesteps_total: 10000000}
  takes_hours: true
  training:
    env: PongNoFrameskip-v4
    run: PPO
    config:
      num_envs_per_env_runner: 8
      train_batch_size: 1024
      minibatch_size: 256
      num_epochs: 4
      min_sample_timesteps_per_iteration: 10000
      lr: [[0, 0.00025], [10000000, 0.0]]
      gamma: 0.99
      lambda: 0.95
      clip_param: 0.1
      entropy_coeff: 0.01
      use_kl_loss: false
      vf_clip_param: 1000000
      vf_loss_coeff: 0.5
      grad_clip: 0.5
      metrics_num_episodes_for_smoothing: 20
      model_config:
        <<: &nature-cnn
          conv_filters: [[32, 8, 4, valid], [64, 4, 2, valid], [64, 3, 1, valid]]
          head_fcnet_hiddens: [512]
        vf_share_layers: true
        conv_kernel_initializer: orthogonal_
        conv_kernel_initializer_kwargs: {gain: 1.414}
        conv_bias_initializer: zeros_

dqn-atari:
  bar: 18
  budget: {timesteps_total: 10000000}
  takes_hours: true
  training:
    env: PongNoFrameskip-v4
    run: DQN
    config:
      num_env_runners: 0
      rollout_fragment_length: 4
      train_batch_size: 32
      n_step: 3
      lr: 0.0001
      gamma: 0.99
      grad_clip: 10
      epsilon: [[0, 1.0], [100000, 0.02], [1000000, 0.01]]
      num_steps_sampled_before_learning_starts: 10000
      target_network_update_freq: 1000
      min_sample_timesteps_per_iteration: 10000
      metrics_num_episodes_for_smoothing: 20
      replay_buffer_config: {type: EpisodeReplayBuffer, capacity: 100000}
      model_config: *nature-cnn
