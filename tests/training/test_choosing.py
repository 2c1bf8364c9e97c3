"""The right checkpoint and the right trial are published, and evaluation keeps to its share."""

import gymnasium
import numpy as np
import pettingzoo
import pytest
import train_duel
from gymnasium.spaces import Box, Discrete
from ray import tune
from starts import Output
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.config.plan import Score
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.job.context import CHECK_VARIABLE
from sagemaker_rl.training.checkpoints import store
from sagemaker_rl.training.checkpoints.store import CheckpointStore, Record

EVALUATED = Score("evaluation_return_mean")
ONLY_CHECK = {CHECK_VARIABLE: "1"}


@pytest.fixture
def output(shared_ray, tmp_path):
    return Output(tmp_path / "ml")


def auto(output, env, stop, launcher=None, **config):
    training = {"env": env, "stop": stop, "config": {"seed": 0, **config}}
    launcher = {"saved_model": False, **(launcher or {})}
    return output.start_experiment({"training": training, "launcher": launcher})


def wins(count, of=10):
    return [1.0] * count + [0.0] * (of - count)


@pytest.mark.parametrize(
    ("evaluations", "published"),
    [
        ([wins(10), wins(8), wins(7)], 3),
        ([[500] * 4, [10, 12, 500, 11]], 1),
        ([wins(10), wins(9), wins(1)], 2),
        ([wins(100, 100), wins(70, 100)], 1),
        # On the same seeds, a small difference shows through much luck.
        ([[101, 11, -49, 2], [100, 10, -50, 1]], 1),
        ([[5, 5], [5, 5], []], 2),
    ],
)
def test_the_newest_checkpoint_wins_unless_it_is_clearly_worse(tmp_path, evaluations, published):
    checkpoints = CheckpointStore(tmp_path, 0)
    for iteration, returns in enumerate(evaluations, start=1):
        metrics = {"training_iteration": iteration}
        metrics |= {EVALUATED.key: np.mean(returns)} if returns else {}
        checkpoints.save(Record(metrics, {}, {}, evaluation_returns=returns), lambda _: None)
        checkpoints.prune(1, EVALUATED)
    assert checkpoints.best(EVALUATED).iteration == published


def test_keeping_all_checkpoints_reads_none_again(bench, monkeypatch):
    training = {"keep_checkpoints_num": None, "checkpoint_score_attr": "episode_reward_mean"}
    trainer = bench.trained(Corridor, "DQN", training=training)
    trainer.save()
    monkeypatch.delattr(store, "read_checkpoint")
    for _ in range(3):
        trainer.iterate()
        trainer.save()
    assert len(list(trainer.spec.store.folder.glob("*/checkpoint.json"))) == 4
    assert len(list(trainer.spec.store.folder.glob("*/replay_buffer.pkl"))) == 2


def test_a_job_that_ranks_by_evaluation_plays_more_than_ten_short_episodes(bench):
    def episodes(**config):
        training = {"checkpoint_score_attr": EVALUATED.key}
        config |= {"evaluation_interval": 1, "env_config": {"length": 2}}
        return len(
            bench.trained(Corridor, training=training, **config).save().record.evaluation_returns
        )

    assert (episodes(), episodes(evaluation_duration=10)) == (30, 10)


class Paid(Corridor):
    """Its training reward is `in_training`, and its evaluation reward the opposite."""

    def __init__(self, config):
        super().__init__({"pay": 0, "bonus": config["in_training"] * config.get("sign", 1)})


def test_a_sweep_that_has_evaluation_ranks_by_it(output):
    config = {"env_config": {"in_training": tune.grid_search([5, 1, 3])}, "evaluation_interval": 1}
    output.start(Paid, 1, evaluation_config={"env_config": {"sign": -1}}, **config)
    assert output.manifest["trial"] == 1


def test_an_iteration_with_no_evaluation_has_no_score(output):
    config = {"env_config": {"in_training": tune.grid_search([1, 5])}, "evaluation_interval": 2}
    output.start(Paid, 3, **config)
    assert (output.manifest["trial"], output.manifest["training_iteration"]) == (1, 2)


class Improves(Corridor):
    def __init__(self, config):
        super().__init__({"pay": 0})
        self.after, self.reward = config["gain"]
        self.steps = 0

    def step(self, action):
        self.steps += 1
        observation, _, *rest = super().step(action)
        return observation, self.reward * (self.steps > self.after), *rest


def test_a_sweep_that_stops_on_a_reward_publishes_its_quickest_trial(output):
    gains = {"gain": tune.grid_search([(80, 9.0), (0, 1.1), (0, 0.9)])}
    output.start(Improves, {"episode_reward_mean": 10, "training_iteration": 3}, env_config=gains)
    assert (output.manifest["trial"], output.manifest["training_iteration"]) == (1, 1)


class Tank(gymnasium.Env):
    """Only an overflow or a dry tank ends an episode."""

    observation_space = Box(-2, 2, (1,))
    action_space = Discrete(2)

    def __init__(self, notes, purpose="training"):
        self.notes = f"{notes}/{purpose}"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.uniform(-0.1, 0.1, 1)
        return self.level, {}

    def step(self, action):
        with open(self.notes, "a") as file:
            file.write(".")
        self.level = self.level + (0.4 if action else -0.4)
        has_failed = bool(abs(self.level[0]) > 1)
        return self.level, float(not has_failed), has_failed, False, {}


def test_evaluation_takes_at_most_twice_the_steps_of_training(output, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    config = {"env_config": {"notes": str(notes)}}
    config["evaluation_config"] = {"env_config": {"purpose": "evaluation"}}
    auto(output, Tank, {"timesteps_total": 5000, "training_iteration": 3}, **config)
    assert output.column("evaluation_length_mean")[-1] >= 100
    assert (notes / "evaluation").stat().st_size <= 2 * output.column("timesteps_total")[-1]


class Year(gymnasium.Env):
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.now = 0
        return np.float32([0]), {}

    def step(self, action):
        self.now += 1
        return np.float32([self.now / 17_520]), float(action), False, self.now == 17_520, {}


def test_a_long_episode_is_not_cut(output):
    auto(output, Year, {"timesteps_total": 53_000, "training_iteration": 1})
    assert evaluate(output.model, env=Year, episodes=1).lengths == [17_520]


class Firms(pettingzoo.ParallelEnv):
    """Each must bid for the lot that suits the day. A win costs the other `harm`."""

    possible_agents = ("north", "south")

    def __init__(self, harm=2):
        self.harm = harm

    def observation_space(self, agent):
        return Discrete(4)

    def action_space(self, agent):
        return Discrete(4)

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "random"):
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.day = int(self.random.integers(4))
        return self.for_all(self.day), self.for_all({})

    def step(self, actions):
        north, south = (float(actions[own] == self.day) for own in self.agents)
        rewards = {"north": north - self.harm * south, "south": south - self.harm * north}
        self.agents = []
        return self.for_all(self.day), rewards, *map(self.for_all, (True, False, {}))

    def for_all(self, value):
        return dict.fromkeys(self.possible_agents, value)


def test_rivals_are_not_ranked_by_their_sum(output):
    auto(output, Firms, {"timesteps_total": 1500})
    assert output.manifest["training_iteration"] == output.column("training_iteration")[-1]
    assert [load_policy(output.model).act(day) for day in range(4)] == [0, 1, 2, 3]


def test_a_sweep_or_a_baseline_that_would_judge_rivals_by_their_sum_is_refused(output):
    def check(training=None, launcher=None, **config):
        output.start(Firms, 1, "PPO", training, ONLY_CHECK, launcher, **config)

    with pytest.raises(UserError, match="'north' and 'south' are rivals"):
        check({"num_samples": 2})
    with pytest.raises(UserError, match=r"rivals.*`must_beat`"):
        check(launcher={"must_beat": "random"})
    check({"num_samples": 2, "checkpoint_score_attr": "episode_reward_mean"})
    check({"num_samples": 2}, {"must_beat": "random"}, env_config={"harm": 0})
    duel = train_duel.Launcher().get_experiment_config()["training"]["config"]
    output.start(train_duel.Duel, 1, "PPO", None, ONLY_CHECK, {"must_beat": "random"}, **duel)


def test_the_data_of_the_test_does_not_choose_the_checkpoint(output):
    held_out = {"evaluation_interval": 1, "evaluation_config": {"env_config": {"bonus": 1}}}
    launcher = {"required_reward": 0, "test_episodes": 2}
    ranked = {"checkpoint_score_attr": EVALUATED.key}
    for own in (launcher, launcher | {"test_env_config": {"bonus": 1}}):
        with pytest.raises(UserError, match="both choose the model and test it"):
            output.start(Corridor, 1, "PPO", ranked, ONLY_CHECK, own, **held_out)
    apart = launcher | {"test_env_config": {}}
    output.start(Corridor, 1, "PPO", ranked, ONLY_CHECK, apart, **held_out)
    auto(output, Corridor, {"timesteps_total": 256}, launcher, **held_out)
    assert output.trained[0].plan.score is None
