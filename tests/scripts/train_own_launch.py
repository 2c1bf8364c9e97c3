"""A 2019 script that runs Tune itself and exports through its own agent."""

import json
import os

import gym
import ray
from ray.rllib.agents import ppo
from ray.rllib.agents.registry import get_agent_class
from ray.tune import run_experiments
from ray.tune.registry import register_env

from sagemaker_rl.ray_launcher import MODEL_OUTPUT_DIR, SageMakerRayLauncher
from sagemaker_rl.tf_serving_utils import export_tf_serving


class MyLauncher(SageMakerRayLauncher):
    def __init__(self, width):
        self.width = width

    def register_env_creator(self):
        register_env("Pendulum-v0", lambda env_config: gym.make("Pendulum-v0"))

    def get_experiment_config(self):
        config = ppo.DEFAULT_CONFIG.copy()
        config["model"]["fcnet_hiddens"] = [self.width]
        config.update(
            num_workers=self.num_cpus - 1,
            train_batch_size=config["sgd_minibatch_size"] * 2,
            num_sgd_iter=1,
        )
        training = {
            "env": "Pendulum-v0",
            "run": "PPO",
            "stop": {"timesteps_total": 700},
            "checkpoint_freq": 2,
        }
        return {"training": {**training, "config": config}}, "unused", 3

    def create_tf_serving_model(self, algorithm=None, env_string=None):
        with open(os.path.join(MODEL_OUTPUT_DIR, "params.json")) as file:
            config = json.load(file)
        agent = get_agent_class(algorithm)(env=config["env"], config=config)
        agent.restore(os.path.join(MODEL_OUTPUT_DIR, "checkpoint"))
        print("action shape", agent.compute_action([1, 0, 0]).shape)
        export_tf_serving(agent, MODEL_OUTPUT_DIR)

    def launch(self):
        self.register_env_creator()
        ray.init(**self.ray_init_config())
        experiment, *_ = self.get_experiment_config()
        experiment = self.set_up_checkpoint(self.customize_experiment_config(experiment))
        experiment["training"]["config"]["num_sgd_iter"] = 2
        run_experiments(experiment)
        training = experiment["training"]
        self.save_checkpoint_and_serving_model(
            algorithm=training["run"], env_string=training["config"]["env"]
        )


if __name__ == "__main__":
    MyLauncher(width=5).train_main()
