"""Each algorithm with each kind of network and env, on problems whose best score is known."""

import pytest
from known_envs import Cue, Cues
from toy_encoders import Normed, WithModes
from toy_models import GruModel

from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate

CONTINUOUS = ("SAC", "TD3", "DDPG")
ONLINE = ("PPO", "A2C", "PG", "ACER", "DQN", "Rainbow", "QRDQN", "NEC", *CONTINUOUS)
WITHOUT_MEMORY = ("ACER", "NEC", *CONTINUOUS)
FEATURES = {
    "encoder": {"model": {"encoder": Normed, "encoder_config": {"width": 24}}},
    "modes": {"model": {"encoder": WithModes}},
    "memory": {
        "model": {"use_lstm": True, "lstm_cell_size": 16, "max_seq_len": 4},
        "env_config": {"delay": 2},
    },
    "image": {"env_config": {"image": True}},
    "mask": {"env_config": {"masked": True}},
    "filter": {"observation_filter": "MeanStdFilter", "env_config": {"offset": 300.0}},
    "shared": {"env": Cues},
    "separate": {"env": Cues, "policies": ["first", "second"], "env_config": {"contrary": True}},
    "dict": {"env_config": {"actions": "dict"}},
    "model_v2": {"model": {"custom_model": GruModel}, "env_config": {"delay": 2}},
    "discrete": {"env_config": {"actions": "discrete"}},
}
QUICK_LEARNING = {
    "PPO": {"num_epochs": 4},
    "A2C": {"timesteps_per_iteration": 400},
    "PG": {"timesteps_per_iteration": 400},
    "DQN": {"epsilon": 0.3, "rollout_fragment_length": 2, "target_network_update_freq": 10},
    "SAC": {"rollout_fragment_length": 1, "train_batch_size": 32},
    "NEC": {"epsilon": 0.3},
}
QUICK_LEARNING["QRDQN"] = QUICK_LEARNING["DQN"] | {"num_quantiles": 4}
QUICK_LEARNING["Rainbow"] = QUICK_LEARNING["DQN"] | {
    "num_atoms": 5,
    "v_min": -1,
    "v_max": 1,
    "n_step": 2,
}
QUICK_LEARNING["TD3"] = QUICK_LEARNING["SAC"] | {"noise_std": 0.5, "lr": 0.003}
QUICK_LEARNING["DDPG"] = QUICK_LEARNING["TD3"] | {"noise_type": "gaussian", "lr": 0.001}
MOST_ITERATIONS = 25


def settings_of(run, features):
    config = {
        "env": Cue,
        "env_config": {"actions": "box" if run in CONTINUOUS else "discrete"},
        "model": {} if {"encoder", "modes"} & set(features) else {"fcnet_hiddens": [16]},
        "evaluation_interval": 1,
        "evaluation_duration": 16,
        **QUICK_LEARNING.get(run, {}),
    }
    for feature in features:
        for key, value in FEATURES[feature].items():
            config[key] = config[key] | value if key in ("model", "env_config") else value
    return config


def cells():
    yield from [("PPO", "modes mask filter"), ("DQN", "modes image")]
    slow = [
        *(("PPO", "dict image"), ("PPO", "model_v2"), ("A2C", "dict memory shared")),
        *(("DQN", "memory mask shared"), ("SAC", "discrete mask")),
    ]
    for run in ONLINE:
        mask = "" if run in CONTINUOUS else " mask"
        slow += [(run, f"modes filter separate{mask}"), (run, f"image shared{mask}")]
        if run not in WITHOUT_MEMORY:
            slow.append((run, "memory encoder filter mask separate"))
    yield from (pytest.param(*cell, marks=pytest.mark.slow) for cell in slow)


def train_until_perfect(trainer, best):
    scores = []
    while scores[-2:] != [best, best]:
        assert len(scores) < MOST_ITERATIONS, scores
        trainer.iterate()
        scores.append(trainer.row["evaluation_return_mean"])


def published_score(bench, trainer, env):
    return evaluate(bench.publish(trainer), env=env, episodes=20, seed=0).to_json()["mean_reward"]


@pytest.mark.parametrize(("run", "features"), list(cells()))
def test_it_learns_on_the_engine_and_publishes_what_it_learned(bench, run, features):
    config = settings_of(run, features.split())
    env = config.pop("env")
    best = 2 if env is Cues else 1
    trainer = bench.trainer(env, run, launcher={"fast": True}, **config)
    train_until_perfect(trainer, best)
    assert published_score(bench, trainer, env) == best

    resumed = bench.trainer(env, run, folder=trainer.spec.checkpoint_dir.parent, **config)
    if (buffer := trainer.algorithm.local_replay_buffer) is not None:
        assert (
            resumed.algorithm.local_replay_buffer.get_num_timesteps() == buffer.get_num_timesteps()
        )
    assert resumed.algorithm.evaluate()["episode_reward_mean"] == best
    resumed.iterate()


@pytest.mark.parametrize(
    ("algorithm", "features"),
    [
        ("PPO", "modes image mask"),
        ("PPO", "memory encoder filter dict"),
        ("PPO", "model_v2"),
        ("DQN", "memory encoder mask"),
        ("TD3", "encoder filter"),
        ("PPO", "memory image mask separate"),
        ("DQN", "filter mask separate"),
        ("SAC", "shared"),
    ],
)
def test_it_learns_from_rollout_workers(run, algorithm, features):
    config = settings_of(algorithm, features.split())
    env = config.pop("env")
    best = 2 if env is Cues else 1
    trainer = run.trainer(env, algorithm, **config)
    run.worker(env)
    train_until_perfect(trainer, best)
    assert run.end() == [0]
    assert published_score(run.bench, trainer, env) == best


@pytest.mark.parametrize("run", WITHOUT_MEMORY)
def test_what_learns_from_single_steps_refuses_memory(bench, run):
    config = settings_of(run, ["memory"])
    with pytest.raises(UserError, match="recurrent"):
        bench.spec(config.pop("env"), run, **config)
