import numpy as np
import pytest
from bench import Bench
from known_envs import Cue
from toy_envs import Corridor

from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.report.run_folder import RunFolder
from sagemaker_rl.training.trials.troubles import Troubles


def rows(scores=range(10, 50), size=1.0, spread=4.0, **learner):
    """Of a healthy run. Each of `learner` is a function of the iteration."""
    for iteration, score in enumerate(scores, 1):
        figures = {"vf_loss": 1.0, "vf_explained_var": 0.5, "entropy": 0.6}
        figures |= {key: value(iteration) for key, value in learner.items()}
        yield {
            "training_iteration": iteration,
            "episodes_total": 100 * iteration,
            "episode_reward_mean": size * score,
            "episode_reward_max": size * (score + spread),
            "episode_reward_min": size * (score - spread),
            "episode_len_mean": 10,
            "learners": {DEFAULT_POLICY: figures},
        }


FALLING = [*range(10, 45), 40, 35, 30, 25, 20]


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("troubles"))
    made = {}

    def make(training=None, **config):
        if (key := repr([training, config])) not in made:
            training = {"stop": {"training_iteration": 40}, **(training or {})}
            made[key] = bench.spec(Corridor, training=training, **config).algorithm_spec
        return made[key]

    return make


def found(spec, results, observation=0.5):
    troubles = Troubles(spec, [])
    recording = {DEFAULT_POLICY: [np.full(3, observation)] * 50}
    return [(own.kind, own.text) for row in results for own in troubles.new_in(row, recording)]


@pytest.mark.parametrize(
    ("results", "observation", "kind", "setting"),
    [
        ({}, 5000, "observation_scale", "observation_filter"),
        ({}, 1e-4, "observation_scale", "observation_filter"),
        ({"size": 1000}, 1, "reward_scale", "normalize_rewards"),
        ({"size": 1e-4}, 1, "reward_scale", "normalize_rewards"),
        ({"vf_loss": lambda _: 9.7}, 1, "clipped_value_function", "vf_clip_param"),
        ({"vf_explained_var": lambda _: 0.01}, 1, "useless_value_function", "gamma"),
        ({"entropy": lambda n: 0.6 / n**3}, 1, "collapsed_entropy", "entropy_coeff"),
        ({"scores": FALLING}, 1, "fallen_score", "checkpoint_score_attr"),
    ],
)
def test_each_is_said_once_with_its_setting(spec, results, observation, kind, setting):
    ((found_kind, text),) = found(spec(), rows(**results), observation)
    assert found_kind == kind and f"`{setting}`" in text


@pytest.mark.parametrize(
    "results",
    [
        {},
        {"vf_loss": lambda n: 9.7 if n < 3 else 1},
        {"entropy": lambda n: 0.6 if n < 20 else 0.001},
        {"scores": FALLING, "spread": 200},
        {"scores": [*FALLING[:38], 44, 44]},
    ],
)
def test_a_healthy_run_hears_nothing(spec, results):
    assert not found(spec(), rows(**results))


def test_nothing_is_said_of_what_is_mended(spec):
    mended = spec(
        {"checkpoint_score_attr": "episode_reward_mean"},
        observation_filter="MeanStdFilter",
        normalize_rewards=True,
    )
    assert not found(mended, rows(FALLING, size=1000), 5000)


def test_a_peak_from_before_a_resume_counts(spec):
    *before, last = rows(FALLING)
    assert [own.kind for own in Troubles(spec(), before).new_in(last, {})] == ["fallen_score"]


def test_a_real_run_in_other_units(bench):
    trainer = bench.trained(Cue, env_config={"offset": 900.0})
    assert [trouble.kind for trouble in trainer.new_troubles()] == ["observation_scale"]


def test_the_report_has_each_kind_once(tmp_path):
    log = EventLog(tmp_path)
    for trial in (0, 1, 1):
        log.note("plan", trial=trial, settings={}, notices=[])
        log.note("trouble", trial=trial, kind="reward_scale", text="Set it.")
    warnings = RunFolder.at(tmp_path).read()["hints"]
    assert warnings == ["Trial 1: Set it. 1 other trial(s) had this too."]
