import gymnasium
import pytest
from goal_envs import Bits, Crane
from known_envs import Cue, Cues
from ray.rllib.callbacks.callbacks import RLlibCallback as Quiet
from rules import Shop
from starts import Output
from toy_envs import Corridor

from sagemaker_rl.config.schema import CONFIG, MODEL
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.job.context import Job
from sagemaker_rl.training.auto import random_play, rules
from sagemaker_rl.training.hook_state import HookState
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.sweep import trial_plans
from sagemaker_rl.training.workspace import Workspace


@pytest.fixture(autouse=True)
def short_probe(monkeypatch):
    monkeypatch.setattr(random_play, "_ENOUGH_STEPS", 50)
    monkeypatch.setattr(random_play, "ENDLESS_AFTER_STEPS", 700)


@pytest.fixture
def planned(tmp_path):
    """The plan of a trial that has passed all checks, by way of the launcher's hooks."""

    def plan(env, budget=20_000, launcher=None, training=None, **config):
        training = {"env": env, "stop": {"timesteps_total": budget}, **(training or {})}
        experiment = {"training": training | {"config": config}, "launcher": launcher or {}}
        workspace = Workspace(Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)}))
        state = HookState(workspace, False, revise=lambda plan, _: plan)
        room = Room(2, 0)
        sweep = state.final_plan(state.customize(experiment, {}, room, False), room)
        first = trial_plans(sweep, 0)[0]
        return Preflight(room, tmp_path, tmp_path).check(0, first, None).plan

    return plan


@pytest.mark.parametrize(
    ("env", "options", "algorithm", "expected"),
    [
        ("Pendulum-v1", {"training": {"run": "Auto"}}, "SAC", {"normalize_rewards": True}),
        ("Pendulum-v1", {"budget": 10**6}, "PPO", {"observation_filter": "MeanStdFilter"}),
        ("FrozenLake-v1", {}, "PPO", {"observation_filter": None}),
        (Cue, {"env_config": {"image": True, "masked": True}}, "PPO", {"observation_filter": None}),
        (Cues, {"env_config": {"actions": "dict"}}, "PPO", {"evaluation_interval": None}),
        (Cues, {"evaluation_duration": 20}, "PPO", {"evaluation_interval": 1}),
        (Bits, {}, "DQN", {"hindsight_replay": True}),
        (Crane, {"budget": 10**6}, "SAC", {"hindsight_replay": True}),
        (Bits, {"env_config": {"tip": 1}}, "DQN", {"hindsight_replay": None}),
        (Corridor, {"env_config": {"length": -1}}, "PPO", {"horizon": 1000}),
        # The user's own settings win, and count in the choice of the algorithm.
        ("Pendulum-v1", {"clip_param": 0.1, "lr": 0.5}, "PPO", {"clip_param": 0.1, "lr": 0.5}),
        (Corridor, {"double_q": False}, "DQN", {"double_q": False}),
        (Corridor, {"train_batch_size": 40}, "PPO", {"minibatch_size": 40}),
        (Corridor, {"evaluation_interval": None}, "PPO", {"evaluation_seed": None}),
        (Corridor, {"launcher": {"fast": False}}, "PPO", {"normalize_rewards": None}),
        (Corridor, {"train_batch_size": {"grid_search": [50, 90]}}, "PPO", {"minibatch_size": 50}),
    ],
)
def test_what_it_chooses(planned, env, options, algorithm, expected):
    plan = planned(env, **options)
    assert plan.algorithm.name == algorithm
    assert {key: plan.get(*CONFIG, key) for key in expected} == expected
    assert not [notice for notice in plan.notices if notice.startswith(("Dropped", "Warning"))]


def test_under_asha_an_iteration_reaches_the_first_rung(planned):
    sweep = {"lr": {"grid_search": [0.1, 0.2]}, "training": {"scheduler": "asha"}}
    plan = planned(Corridor, budget=20_000, **sweep)
    assert plan.get(*CONFIG, "min_sample_timesteps_per_iteration") == 2223


def test_neither_the_name_nor_the_units_count_and_each_choice_has_a_reason(planned):
    def in_other_units():
        env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: 1e3 * r)
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen / 1e3, None)

    plain, other = planned("CartPole-v1"), planned(in_other_units)
    assert plain.config | {"env": None} == other.config | {"env": None}
    assert "[auto: the network has 4 input(s)]" in plain.describe()


def test_an_env_that_can_be_made_only_once_gets_one_copy(tmp_path):
    class Licensed(Corridor):
        def __init__(self):
            super().__init__()
            (tmp_path / "licence").touch(exist_ok=False)

        def close(self):
            (tmp_path / "licence").unlink()

    workspace = Workspace(Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)}))
    state = HookState(workspace, False, revise=lambda plan, _: plan)
    room = Room(8, 0)
    experiment = {"training": {"env": Licensed, "stop": {"timesteps_total": 200_000}}}
    plan = state.final_plan(state.customize(experiment, {}, room, False), room)
    spec = Preflight(room, tmp_path, tmp_path).check(0, plan, None).algorithm_spec
    assert (spec.placement.num_env_runners, plan.option("evaluation_interval")) == (0, None)


def test_it_names_what_it_cannot_choose_for(planned):
    with pytest.raises(UserError, match="BC, MARWIL, BCQ or CQL"):
        planned("CartPole-v1", logged_data="logs")


def test_each_evaluation_has_the_same_luck_with_an_evaluation_seed(bench):
    def scores(**config):
        trainer = bench.trainer(Shop, evaluation_interval=1, evaluation_duration=3, **config)
        return {trainer.iterate() and trainer.row["evaluation_return_mean"] for _ in range(2)}

    assert len(scores(evaluation_seed=0)) == len(scores(evaluation_seed=0, callbacks=Quiet)) == 1
    assert len(scores()) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
def test_it_learns_in_any_units_and_a_resume_keeps_its_choices(tmp_path, monkeypatch, capsys):
    def start(budget):
        config = {"seed": 0, "env_config": {"offset": 5000.0, "masked": True}}
        training = {"env": Cue, "stop": {"timesteps_total": budget}, "config": config}
        return output.start_experiment({"training": training, "launcher": {"saved_model": False}})

    output = Output(tmp_path)
    first = start(1500).trained[0].plan
    assert output.column("evaluation_return_mean")[-1] == 1
    assert evaluate(output.model, env=Cue, seed=0).rewards == [1] * 10
    monkeypatch.delattr(rules, "settings")
    second = start(1700).trained[0].plan
    assert second.config == first.config and second.section(*MODEL)
    assert second.with_sources()["rl.training.run"] == first.with_sources()["rl.training.run"]
    assert capsys.readouterr().out.count("Changed since the checkpoint") == 1
