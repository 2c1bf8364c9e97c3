"""The estimators on a problem of three steps, whose value is worked out exactly.

The state is the previous action.
"""

import itertools

import numpy as np
import pytest

from sagemaker_rl.experience.logged.estimators import JudgedSteps, episode_terms, estimates

GAMMA = 0.9
HORIZON = 3
REWARDS = np.array([[1.0, 0.0], [-2.0, 4.0]])
LOGGED = np.array([[0.75, 0.25], [0.5, 0.5]])
POLICY = np.array([[0.4, 0.6], [0.2, 0.8]])
UNBIASED = ("importance_sampling", "weighted_importance_sampling", "sequential_doubly_robust")


def exact_q(policy):
    by_time = [REWARDS]
    while len(by_time) < HORIZON:
        by_time.insert(0, REWARDS + GAMMA * (policy * by_time[0]).sum(axis=1))
    return np.array(by_time)


def exact_value(policy):
    return policy[0] @ exact_q(policy)[0, 0]


def states_of(plays):
    return np.column_stack([np.zeros(len(plays), int), plays[:, :-1]])


def every_play():
    """Each as often as the logged policy's probabilities say, so that an unbiased estimate is
    exact.
    """
    plays = np.array(list(itertools.product((0, 1), repeat=HORIZON)))
    return np.repeat(
        plays, (LOGGED[states_of(plays), plays].prod(axis=1) * 4**HORIZON).astype(int), axis=0
    )


def estimated(plays, q_model, policy=POLICY):
    parts = []
    for part in np.array_split(plays, 2):
        states = states_of(part).ravel()
        actions = part.ravel()
        times = np.tile(range(HORIZON), len(part))
        columns = (
            REWARDS[states, actions],
            LOGGED[states, actions],
            policy[states],
            q_model[times, states],
        )
        parts.append(
            episode_terms(JudgedSteps(np.full(len(part), HORIZON), actions, *columns), GAMMA)
        )
    return estimates(parts)


@pytest.mark.parametrize("policy", [POLICY, np.array([[0.0, 1.0], [0.0, 1.0]])])
@pytest.mark.parametrize(
    ("wrong_at", "also_exact"),
    [([], ("direct_method", "doubly_robust")), ([0], ("doubly_robust",)), ([0, 1, 2], ())],
)
def test_which_estimates_survive_a_wrong_model(policy, wrong_at, also_exact):
    model = exact_q(policy)
    model[wrong_at] += [[3, -1], [2, 5]]
    result = estimated(every_play(), model, policy)
    for name in (*UNBIASED, "direct_method", "doubly_robust"):
        assert (result[name] == pytest.approx(exact_value(policy))) == (
            name in (*UNBIASED, *also_exact)
        ), name
    assert result["logged_return"] == pytest.approx(exact_value(LOGGED))


def test_the_effective_sample_size():
    plays = every_play()
    model = exact_q(POLICY)
    assert estimated(plays, model, LOGGED)["effective_sample_size"] == pytest.approx(64)
    # Only those that took action 1 three times count: 64 * 0.25 * 0.5 * 0.5.
    assert estimated(plays, model, np.array([[0.0, 1.0], [0.0, 1.0]]))[
        "effective_sample_size"
    ] == pytest.approx(4)


def test_intervals_hold_the_value_about_as_often_as_they_claim():
    random = np.random.default_rng(0)
    plays = every_play()
    model = exact_q(POLICY) * 0.5
    results = [estimated(random.choice(plays, 400), model) for _ in range(60)]
    for name in UNBIASED:
        assert (
            np.mean([r[f"{name}_low"] <= exact_value(POLICY) <= r[f"{name}_high"] for r in results])
            >= 0.85
        )
        width = np.mean([r[f"{name}_high"] - r[f"{name}_low"] for r in results])
        assert width == pytest.approx(3.92 * np.std([r[name] for r in results]), rel=0.25)


@pytest.mark.parametrize(
    ("share", "missing"), [(1.0, "importance_sampling"), (0.0, "weighted_importance_sampling")]
)
def test_weights_beyond_a_float_give_no_number_that_is_not_finite(share, missing):
    ones = np.ones(4000)
    policy = np.outer(ones, [share, 1 - share])
    steps = JudgedSteps(np.array([2000, 2000]), np.zeros(4000, int), ones, ones / 2, policy, policy)
    result = estimates([episode_terms(steps, 1.0)])
    assert missing not in result
    assert np.isfinite(list(result.values())).all()
    assert result["effective_sample_size"] == 2 * share
