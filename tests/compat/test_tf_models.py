"""2019 models that were written in TensorFlow."""

import jobs
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from sagemaker_rl import load_policy

SCRIPT = jobs.SCRIPTS / "tf_models_2019.py"
pytestmark = pytest.mark.slow


def actions_of(model):
    pictures = np.zeros((2, 5, 4, 1))
    pictures[0, :, :2] = pictures[1, :, 2:] = 1
    return [load_policy(model).act({"legal": [1, 1, 0], "picture": own}) for own in pictures]


def test_a_keras_model_trains_and_resumes(tmp_path):
    def train(iterations):
        settings = {"training.stop.training_iteration": iterations}
        settings |= {"training.config.train_batch_size": 256, "training.config.num_sgd_iter": 8}
        return jobs.train(tmp_path, SCRIPT, "--set", "model=WithKeras", settings=settings).finish()

    train(3)
    job = train(4)
    assert job.column("training_iteration") == [1, 2, 3, 4]
    assert job.metrics[-1]["episode_reward_mean"] > 0.85
    weights = map(numpy_helper.to_array, onnx.load(job.model / "policy.onnx").graph.initializer)
    (frozen,) = (own for own in weights if own.shape == (20, 3))
    assert not frozen.any()
    assert actions_of(job.model) == [0, 1]


def test_a_slim_model_gives_q_values_and_its_masked_actions_are_not_explored(tmp_path):
    config = {"hiddens": [], "dueling": False, "learning_starts": 100, "exploration_fraction": 0.5}
    settings = {f"training.config.{key}": value for key, value in config.items()}
    settings |= {"training.run": "DQN", "training.stop.timesteps_total": 600}
    job = jobs.train(tmp_path, SCRIPT, "--set", "model=WithSlim", settings=settings).finish()
    assert min(job.column("episode_reward_min")) == 0
    assert actions_of(job.model) == [0, 1]


def test_an_operation_that_we_lack_is_named():
    result = jobs.cli("check", SCRIPT, "--set", "model=WithCumulativeSum")
    assert "uses the operation(s) Cumsum, which we cannot run" in result.stderr + result.stdout
