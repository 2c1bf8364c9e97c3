"""CartPole with noise from the global generator, and with output of its own."""

import gymnasium
import numpy as np


def make():
    print("this must not reach the JSON")
    return gymnasium.wrappers.TransformReward(
        gymnasium.make("CartPole-v1"), lambda reward: np.random.rand()
    )
