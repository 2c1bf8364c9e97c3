"""The jobs whose folders are in tests/fixtures/format_*/jobs.tar.xz. The variable KIND picks one.

The release that brought the format ran each, and its `checkpoints` and `model` were packed under
the kind's name.
"""

import os

import toy_agents
from known_envs import Cue, Cues, Film
from self_play import LEAGUE
from toy_encoders import WithModes
from toy_envs import Spaces

from sagemaker_rl.ray_launcher import SageMakerRayLauncher

SMALL = {"num_workers": 0, "seed": 1, "lr": 0.01, "model": {"fcnet_hiddens": [4]}}
PPO = {**SMALL, "train_batch_size": 48, "minibatch_size": 24, "num_epochs": 1}
REPLAY = {
    **SMALL,
    "learning_starts": 20,
    "timesteps_per_iteration": 48,
    "train_batch_size": 8,
    "buffer_size": 500,
}
LSTM = {"fcnet_hiddens": [4], "use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
FAR = {
    "env_config": {"observations": "far", "actions": "uneven"},
    "observation_filter": "MeanStdFilter",
}
BY_KIND = {
    "policies": ["flyer", "walker"],
    "policy_mapping_fn": lambda agent, *_, **__: agent.split("_")[0],
}
FORMAT_1 = {
    "replay": (
        Spaces,
        "Rainbow",
        {**REPLAY, "env_config": {"observations": "masked"}, "num_atoms": 5, "v_max": 20},
    ),
    "filter": (Spaces, "SAC", {**REPLAY, **FAR}),
    "deterministic": (Spaces, "TD3", {**REPLAY, **FAR}),
    "memory": (
        Spaces,
        "PPO",
        {**PPO, "model": LSTM, "env_config": {"observations": "nested", "actions": "dict"}},
    ),
    "memory_with_replay": (Spaces, "DQN", {**REPLAY, "model": LSTM}),
    "episodic_memory": (
        Spaces,
        "NEC",
        {**REPLAY, "n_step": 4, "memory_size": 20, "num_neighbors": 3, "key_size": 4},
    ),
    "several_agents": (
        toy_agents.Parallel,
        "PPO",
        {**PPO, **BY_KIND, "observation_filter": "MeanStdFilter"},
    ),
    "several_agents_with_replay": (
        toy_agents.Turns,
        "DQN",
        {**REPLAY, "policies": ["white", "black"]},
    ),
    "sweep": (
        Spaces,
        "PPO",
        {**PPO, "gamma": {"grid_search": [0.5, 0.9]}, "env_config": {"actions": "half_open"}},
    ),
}
FORMAT_2 = {
    "frames": (Film, "DQN", {**REPLAY, "model": {"conv_filters": [[2, 4, 4]]}, "hiddens": []}),
    "sequences": (
        Cues,
        "DQN",
        {**REPLAY, "model": LSTM, "hiddens": [], "env_config": {"delay": 2}},
    ),
    "encoder": (Cue, "PPO", {**PPO, "model": {"encoder": WithModes}}),
    "nested_image": (Cue, "PPO", {**PPO, "env_config": {"image": True}}),
    "league": (Cues, "PPO", {**PPO, **LEAGUE}),
}
KINDS = FORMAT_1 | FORMAT_2


def experiment(kind, iterations=1):
    env, run, config = KINDS[kind]
    training = {
        "env": env,
        "run": run,
        "stop": {"training_iteration": iterations},
        "config": config,
    }
    return {"training": training, "launcher": {"saved_model": False}}


class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        return experiment(os.environ["KIND"])


if __name__ == "__main__":
    Launcher.train_main()
