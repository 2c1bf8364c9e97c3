"""Presets of Intel Coach."""

import re
import textwrap

import gymnasium
import jobs
import pytest
import torch

from sagemaker_rl.compat.coach import agents, encoder, schedules
from sagemaker_rl.compat.coach.parameters import BY_NAME
from sagemaker_rl.compat.coach.translation import Translation
from sagemaker_rl.errors import UserError

PRESET = """
agent = {agent}AgentParameters()
main = next(iter(agent.network_wrappers.values()))
env = GymVectorEnvironment(level="{level}")
plan = SimpleSchedule(TrainingSteps(4000), EnvironmentSteps(1000), EnvironmentEpisodes(2))
plan.heatup_steps = EnvironmentSteps(300)
{lines}
graph_manager = {manager}RLGraphManager(agent_params=agent, env_params=env, schedule_params=plan)
"""


def preset(agent, *lines, level="CartPole-v1", manager="Basic"):
    return PRESET.format(agent=agent, lines="\n".join(lines), level=level, manager=manager)


def translated(*arguments, **options):
    names = dict(BY_NAME)
    exec(preset(*arguments, **options), names)
    return Translation(names["graph_manager"])


def spec_of(bench, translation):
    training = translation.training
    return bench.spec(run=training["run"], bare=True, **training["config"])


@pytest.mark.parametrize(
    "name", [name for name, run in agents.ALGORITHMS.items() if run not in ("BC", "BCQ")]
)
def test_each_agent_becomes_settings_that_all_take_effect(bench, name):
    level = "Pendulum-v1" if agents.ALGORITHMS[name] in ("DDPG", "TD3", "SAC") else "CartPole-v1"
    small = "main.middleware_parameters.scheme = MiddlewareScheme.Shallow"
    translation = translated(name.removesuffix("AgentParameters"), small, level=level)
    plan = spec_of(bench, translation).algorithm_spec.effective_plan
    assert plan.config["model_config"]["fcnet_hiddens"] == [256, 64]
    assert not [notice for notice in plan.notices if notice.startswith("Dropped")]


def test_a_dqn_preset_counts_its_heat_up_apart():
    training = translated(
        "DDQN",
        "agent.exploration.epsilon_schedule = LinearSchedule(1.0, 0.1, 1000)",
        "agent.algorithm.num_steps_between_copying_online_weights_to_target = TrainingSteps(50)",
        "agent.memory.max_size = (MemoryGranularity.Transitions, 900)",
        "agent.input_filter = InputFilter()",
        "agent.input_filter.add_reward_filter('a', RewardRescaleFilter(0.5))",
        "agent.input_filter.add_reward_filter('b', RewardClippingFilter(-1, 1))",
        "main.heads_parameters = [DuelingQHeadParameters()]",
    ).training
    expected = {
        "epsilon": [[0, 1.0], [300, 1.0], [1300, 0.1]],
        "num_steps_sampled_before_learning_starts": 300,
        "rollout_fragment_length": 4,
        "target_network_update_freq": 200,
        "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 900},
        "reward_multiplier": 0.5,
        "clip_rewards": 2.0,
        "double_q": True,
        "dueling": True,
        "evaluation_duration": 2,
    }
    assert {key: training["config"][key] for key in expected} == expected
    assert training["stop"] == {"timesteps_total": 4300}


def test_a_ppo_preset_and_what_it_drops():
    translation = translated(
        "ClippedPPO",
        "agent.algorithm.clipping_decay_schedule = LinearSchedule(1.0, 0, 500)",
        "agent.algorithm.num_consecutive_playing_steps = EnvironmentEpisodes(7)",
        "agent.pre_network_filter.add_observation_filter("
        "'observation', 'n', ObservationNormalizationFilter())",
        "agent.exploration = EGreedyParameters()",
    )
    config = translation.training["config"]
    assert config["clip_param_schedule"] == [[0, 0.2], [500, 0]]
    assert (config["train_batch_episodes"], config["observation_filter"]) == (7, "MeanStdFilter")
    assert config["adam_options"] == {"eps": 1e-4, "beta1": 0.9, "beta2": 0.99}
    assert translation.notices[-1] == (
        "Dropped the preset's 'agent_params.exploration', 'heatup_steps.num_steps': PPO has no use "
        "for it."
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("agent.algorithm.discont = 0.5", "'agent_params.algorithm.discont' has no counterpart"),
        ("plan.improve_step = 5", "'improve_step' has no counterpart"),
        ("main.learning_rate_decay_rate = 0.9", "learning_rate_decay_rate' has no counterpart"),
        (
            "agent.input_filter = InputFilter(reward_filters="
            "{1: RewardNormalizationFilter(), 2: RewardClippingFilter(-1, 1)})",
            "comes after its normalisation",
        ),
        ("main.optimizer_type = 'RMSProp'", "optimiser is RMSProp"),
        ("env.level = SingleLevelSelection(mujoco_v2)", "Set the hyperparameter `level`"),
        ("env.level = 'nowhere:Env'", "The level nowhere:Env is not there"),
    ],
)
def test_a_value_that_would_be_lost_is_refused(line, message):
    with pytest.raises(UserError, match=message):
        translated("DQN", line)


def test_schedules_in_pieces_and_on_a_curve():
    linear, steps = BY_NAME["LinearSchedule"], BY_NAME["EnvironmentSteps"]
    pieces = [(linear(1, 0, 100), steps(51)), (BY_NAME["ConstantSchedule"](0.2), steps(10))]
    points = schedules.points_of(BY_NAME["PieceWiseSchedule"](pieces))
    assert points == [[0, 1], [50, 0.5], [51, 0.2], [60, 0.2]]
    curve = schedules.points_of(BY_NAME["ExponentialSchedule"](1, 0.1, 0.999))
    assert [value for _, value in curve] == pytest.approx([0.999**t for t, _ in curve], rel=2e-3)
    assert curve[-1][1] == pytest.approx(0.1)


def test_convolutions_take_channels_last():
    finish = {"activation": "relu", "batchnorm": True, "dropout": 0.1}
    layers = [{"filters": 4, "kernel": [1, 3], "stride": 1, **finish}, {"units": 5, **finish}]
    network = encoder.CoachEncoder(gymnasium.spaces.Box(0, 1, (6, 7, 2)), layers)
    assert network(torch.rand(3, 6, 7, 2)).shape == (3, 5)
    assert network.layers[5].in_features == 4 * 6 * 5


SMALL_AND_SEEDED = (
    "main.input_embedders_parameters['observation'].scheme = [Dense(32)]",
    "main.middleware_parameters.scheme = MiddlewareScheme.Empty",
    "main.learning_rate = 0.003",
    "env.seed = 0",
)


def project(folder, preset_text):
    folder.mkdir()
    files = {
        "my-preset": "from rl_coach.core_types import *\n" + preset_text,
        "stock": """
            import gym, numpy as np

            class Stock(gym.Env):
                observation_space = gym.spaces.Box(0, np.inf, (2,), np.uint32)
                action_space = gym.spaces.Discrete(2)

                def __init__(self, price=1):
                    self.price = price * np.int(open("/opt/ml/code/factor.txt").read())

                def reset(self):
                    self.wanted = np.random.randint(2)
                    return np.eye(2)[self.wanted]

                def step(self, action):
                    reward = self.price * (action == self.wanted)
                    return self.reset(), reward, True, {}
        """,
        "train": """
            from sagemaker_rl.coach_launcher import SageMakerCoachPresetLauncher

            class Launcher(SageMakerCoachPresetLauncher):
                def default_preset_name(self):
                    return "my-preset"

                def map_hyperparameter(self, name, value):
                    if name == "price":
                        name = "rl.env_params.additional_simulator_parameters.price"
                    super().map_hyperparameter(name, value)

            if __name__ == "__main__":
                Launcher.train_main()
        """,
        "evaluate": """
            from rl_coach.core_types import EnvironmentSteps
            from train import Launcher

            class Evaluator(Launcher):
                def start_single_threaded(self, task_parameters, graph_manager, args):
                    open("/opt/ml/input/data/checkpoint/checkpoint").close()
                    graph_manager.create_graph(task_parameters)
                    graph_manager.evaluate(EnvironmentSteps(6))
                    graph_manager.close()

            Evaluator().launch()
        """,
    }
    for name, text in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(text))
    (folder / "factor.txt").write_text("10")
    return folder


@pytest.mark.slow
def test_a_coach_project_trains_and_both_evaluators_agree(tmp_path):
    lines = ["agent.algorithm.num_consecutive_playing_steps = EnvironmentSteps(200)"]
    lines += ["agent.input_filter = InputFilter()", *SMALL_AND_SEEDED]
    lines += ["agent.input_filter.add_reward_filter('r', RewardRescaleFilter(1 / 30))"]
    source = project(tmp_path / "src", preset("ClippedPPO", *lines, level="stock:Stock"))
    given = ("--set", "price=3")
    job = jobs.train(
        tmp_path / "ml", source / "train.py", *given, "--set", "rl.improve_steps:TrainingSteps=1000"
    ).finish()
    assert job.column("timesteps_total")[-1] == 1000
    assert len(re.findall(r"^Training>.*Total reward=(.*?),", job.log, re.MULTILINE)) == 5
    assert re.findall(r"^Testing>.*Total reward=(.*?),", job.log, re.MULTILINE) == ["30.00"]
    assert job.params["hyperparameters"]["price"] in (3, "3")
    assert jobs.evaluate(job.model, "--script", source / "train.py")["mean_reward"] == 30
    channel = f"checkpoint={job.folder}/output/data/checkpoint"
    log = (
        jobs.train(tmp_path / "e", source / "evaluate.py", *given, "--channel", channel)
        .finish()
        .log
    )
    assert re.findall(r"^Testing>.*Total reward=(.*?),", log, re.MULTILINE) == ["30.00"] * 6


@pytest.mark.slow
def test_a_batch_preset_learns_from_what_its_other_agent_collects(tmp_path):
    lines = ["plan.improve_steps = TrainingSteps(40)", *SMALL_AND_SEEDED]
    text = preset("DDQNBCQ", *lines, level="stock:Stock", manager="Batch") + (
        "graph_manager.experience_generating_agent_params = DQNAgentParameters()\n"
        "graph_manager.experience_generating_schedule_params = SimpleSchedule(TrainingSteps(400))"
    )
    job = jobs.train(tmp_path / "ml", project(tmp_path / "src", text) / "train.py").finish()
    assert "Training learns from 400 logged steps" in job.log
    assert job.metrics[-1]["evaluation_return_mean"] == 10
