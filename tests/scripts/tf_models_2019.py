"""TensorFlow models in both old styles. They mask an action that costs 100."""

import sys

import gym
import numpy as np
import tensorflow.contrib.slim as slim
from ray.rllib.models import Model, ModelCatalog
from ray.rllib.models.tf.misc import normc_initializer
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
from ray.rllib.utils import try_import_tf

from sagemaker_rl.ray_launcher import SageMakerRayLauncher

tf = try_import_tf()


class Lamp(gym.Env):
    """The brighter half of the picture says which of the actions 0 and 1 pays."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Dict(
        {"legal": gym.spaces.Box(0, 1, (3,)), "picture": gym.spaces.Box(0, 1, (5, 4, 1))}
    )

    def __init__(self, config):
        self.side = 0

    def reset(self):
        self.side = np.random.randint(2)
        picture = np.zeros((5, 4, 1), np.float32)
        picture[:, 2 * self.side : 2 * self.side + 2] = 1
        return {"legal": np.float32([1, 1, 0]), "picture": picture}

    def step(self, action):
        reward = -100 if action == 2 else float(action == self.side)
        return self.reset(), reward, True, {}


def masked(logits, observation):
    return logits + tf.maximum(tf.log(observation["legal"]), tf.float32.min)


class WithSlim(Model):
    def _build_layers_v2(self, input_dict, num_outputs, options):
        maps = slim.max_pool2d(slim.conv2d(input_dict["obs"]["picture"], 4, 3, 2), 2, 1, "SAME")
        features = slim.fully_connected(slim.flatten(maps), 16, activation_fn=tf.nn.tanh)
        logits = slim.fully_connected(
            features, num_outputs, None, weights_initializer=normc_initializer(0.01)
        )
        return masked(logits, input_dict["obs"]), features


class WithKeras(TFModelV2):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        picture = tf.keras.layers.Input((5, 4, 1))
        maps = tf.keras.layers.Conv2D(4, 3, 2, "same", activation="relu")(picture)
        features = tf.keras.layers.Dense(16, "tanh")(tf.keras.layers.Flatten()(maps))
        heads = [tf.keras.layers.Dense(size)(features) for size in (self.num_outputs, 1)]
        frozen = tf.keras.layers.Dense(3, None, False, "zeros", trainable=False)
        heads[0] = tf.keras.layers.Add()([heads[0], frozen(tf.keras.layers.Flatten()(picture))])
        self.network = tf.keras.Model(picture, heads)
        self.register_variables(self.network.variables)

    def forward(self, input_dict, state, seq_lens):
        logits, self.values = self.network(input_dict["obs"]["picture"])
        return masked(logits, input_dict["obs"]), state

    def value_function(self):
        return tf.squeeze(self.values, axis=1)


class WithCumulativeSum(WithSlim):
    def value_function(self):
        return tf.cumsum(super().value_function())


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        name = sys.argv[sys.argv.index("--model") + 1]
        ModelCatalog.register_custom_model("mine", globals()[name])
        config = {"seed": 0, "lr": 0.01, "num_workers": 0, "model": {"custom_model": "mine"}}
        return {"training": {"env": Lamp, "run": "PPO", "config": config}}


if __name__ == "__main__":
    Launcher().train_main()
