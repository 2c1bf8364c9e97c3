"""An env of 2019, and a plain Tune script that trains it on a cluster until its reward is NaN."""

import os

import gym
import numpy as np


class Dial(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, config):
        self.steps_left = config.get("steps_until_nan", np.inf)

    def reset(self):
        return np.zeros(1, np.float)

    def step(self, action):
        self.steps_left -= 1
        reward = -abs(action[0] - 0.5) if self.steps_left > 0 else np.NaN
        return self.reset(), reward, True, {}


if __name__ == "__main__":
    import ray
    from ray import tune

    ray.init(address=os.environ["HEAD"], redis_password="none")
    tune.register_env("dial", Dial)
    config = {"env": "dial", "num_workers": 60, "learning_starts": 50, "actor_hiddens": [8]}
    config |= {"timesteps_per_iteration": 100, "env_config": {"steps_until_nan": 350}}
    tune.run("DDPG", config=config, checkpoint_freq=1, queue_trials=True)
