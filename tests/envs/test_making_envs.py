"""What an env is made with, and how many copies of it can be alive at once."""

import multiprocessing
import subprocess
import sys

import gymnasium
import pettingzoo
import pytest
from bench import collect
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from ray import cloudpickle
from ray.rllib.env.env_context import EnvContext
from toy_envs import Corridor

from sagemaker_rl.cluster import heartbeat
from sagemaker_rl.envs.creators import find_creator
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.training.prepare import dry_run

ASYNC = {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 2}
EVALUATES = {"evaluation_interval": 1, "evaluation_duration": 2}
THREE = {"machines": 3}


def or_three(config):
    return THREE if config is None else config


def workshop(read, default=None, keep=lambda config: None):
    """`read` runs when the env is made, or later on what `keep` gave."""

    class Workshop(Corridor):
        made = 0

        def __init__(self, config=default):
            Workshop.made += 1
            self.settings = keep(config)
            self.found = read(config) if self.settings is None else None

        def answer(self):
            return self.found or read(self.settings)

    return Workshop


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (workshop(lambda config: or_three(config)["machines"]), 3),
        (workshop(lambda config: or_three(config).get("machines", 1)), 3),
        (workshop(lambda config: config["machines"], keep=or_three), 3),
        (workshop(lambda config: config.get("machines"), default=THREE), 3),
        (workshop(lambda config: config.get("machines", 1)), 1),
        (workshop(lambda config: config.worker_index), 5),
        (workshop(lambda kept: kept[0].get("machines", 1), keep=lambda config: [config]), 1),
        (workshop(lambda config: getattr(config, "worker_index", 0)), 5),
        (workshop(lambda config: config.worker_index, keep=lambda config: config), 5),
    ],
)
def test_with_no_settings_an_env_has_its_own_default_unless_it_needs_the_config(env, expected):
    creator = find_creator(env)
    first = creator.make(EnvContext({}, 5))
    made = env.made
    second = creator.make(EnvContext({}, 5))
    assert first.answer() == second.answer() == expected
    assert env.made == made + 1


def test_a_copy_in_a_process_of_its_own_may_start_another(bench):
    class Starts(Corridor):
        def __init__(self):
            super().__init__()
            process = multiprocessing.get_context("fork").Process(target=int)
            process.start()
            process.join()

    assert bench.trained(Starts, **ASYNC).row["timesteps_total"] == 120


def test_a_factorys_inner_class_keeps_its_globals_on_the_way_to_the_job_and_to_ray():
    script = """
import pickle
from gymnasium.spaces import Discrete
from sagemaker_rl.experiments.request import Request

def make_env(config):
    class Coin:
        action_space = Discrete(2)
    return Coin()

sent = pickle.loads(Request.of({"env": make_env}).pickled()).experiment["env"]
assert sent({}).action_space.n == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    names = {"Discrete": Discrete, "__name__": "__main__"}
    exec(script[script.index("def ") : script.index("sent =")], names)
    assert cloudpickle.loads(cloudpickle.dumps(names["make_env"]))({}).action_space.n == 2


def simulator_in(folder, by_index):
    class Simulator(Corridor):
        def __init__(self, config):
            super().__init__(config)
            name = f"{config.worker_index}-{config.vector_index}" if by_index else "only"
            self.address = folder / name
            self.address.touch(exist_ok=False)

        def close(self):
            self.address.unlink()

    return Simulator


@pytest.mark.parametrize(
    "config",
    [
        {"num_envs_per_env_runner": 2},
        ASYNC,
        pytest.param(
            {"num_workers": 1, "evaluation_num_env_runners": 1, "create_env_on_driver": True},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_copy_that_is_alive_has_its_own_indices(bench, config):
    env = simulator_in(bench.folder, by_index=True)
    assert "played" in dry_run.play(bench.spec(env, **EVALUATES, **config).algorithm_spec)
    assert bench.trained(env, **EVALUATES, **config).row["evaluation_return_mean"] is not None


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (EVALUATES, "set `evaluation_interval` to null. "),
        ({"num_envs_per_env_runner": 2}, "set `num_envs_per_env_runner` to 1. "),
        (ASYNC, "set `num_envs_per_env_runner` to 1. "),
        ({"num_workers": 2}, "set `num_env_runners` to 0. "),
    ],
)
def test_check_finds_an_env_that_can_be_made_only_once(bench, config, advice):
    spec = bench.spec(simulator_in(bench.folder, by_index=False), **config)
    with pytest.raises(SageMakerRLError, match=f"(?s)FileExistsError.*{advice}"):
        dry_run.play(spec.algorithm_spec)


def test_a_job_refuses_such_an_env_with_no_restart(bench):
    with pytest.raises(UserError, match="`evaluation_interval` to null"):
        bench.trainer(simulator_in(bench.folder, by_index=False), **EVALUATES)


def test_asking_where_copies_are_before_their_first_reset_leaves_them_alive(bench):
    runner, _ = bench.runner_and_learner(Corridor, **ASYNC)
    heartbeat.env_stack()
    assert len(collect(runner)) == 120
    runner.stop()


def test_a_vector_env_keeps_its_mode_when_another_is_made():
    class Short(Corridor):
        metadata = {}

    def make(config):
        modes = (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP)
        own, _ = (SyncVectorEnv([lambda: Short({"length": 1})], autoreset_mode=m) for m in modes)
        return gymnasium.vector.VectorWrapper(own)

    vector = find_creator(make).make_adapter({})
    vector.reset_all(0)
    assert vector.step_all(vector.idle_actions()).terminated.all()
    assert not vector.is_resetting.any()


class Unlisted(pettingzoo.ParallelEnv):
    """It has no `possible_agents`, and an observation that is no agent's."""

    metadata = {}
    render_mode = None

    def observation_space(self, agent):
        return {"a": Discrete(2), "b": Discrete(2)}[agent]

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return {"a": 0, "b": 1, "common": "market"}, {"a": {}, "b": {}, "common": {}}

    def step(self, actions):
        assert set(actions) == {"a", "b"}
        observations, infos = self.reset()
        self.agents = []
        ends = [dict.fromkeys(actions, flag) for flag in (True, False)]
        return observations, dict.fromkeys(actions, 1.0), *ends, infos


@pytest.mark.usefixtures("on_both_paths")
def test_pettingzoo_needs_no_possible_agents_and_may_observe_other_keys(bench):
    assert bench.trained(Unlisted).row["episode_reward_mean"] == 2


def box(*shape):
    """Without the memory of its bounds."""
    space = Box(0, 1, (1,))
    space._shape = shape
    return space


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (box(50_000_000), "50,000,000 values or choices, and the limit is 33,554,432"),
        (Discrete(10**9), "1,000,000,000 values or choices"),
        (Dict(a=box(1000, 1000), b=box(100_000)), "1,100,000 values outside images"),
    ],
    ids=["box", "discrete", "dict"],
)
def test_a_huge_space_is_refused(bench, space, message):
    with pytest.raises(UserError, match=f"The observation space has {message}"):
        bench.spec(type("Huge", (Corridor,), {"observation_space": space}))
