# sagemaker-rl train examples/cartpole.yaml
env: CartPole-v1
run: PPO
stop:
  episode_reward_mean: 475
  timesteps_total: 200_000
config:
  lr: 3e-4
  model:
    fcnet_hiddens: [64, 64]
