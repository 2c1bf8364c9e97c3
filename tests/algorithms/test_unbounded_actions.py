"""An action Box with an infinite bound trains to the right action, or is refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from logged_toys import record_noise
from scored_envs import dose_env

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError

LARGEST = np.finfo(np.float32).max
SPACES = {
    "open": (Box(-np.inf, np.inf, (2,)), [4, -3]),
    "mixed": (Box(np.float32([0, 0]), np.float32([10, np.inf])), [4, 3]),
    "far from zero": (Box(np.float32([100, -np.inf]), np.float32([np.inf, -50])), [103, -53]),
    "largest float": (Box(-LARGEST, LARGEST, (2,)), [4, -3]),
    "1e20": (Box(0, 1e20, (2,)), [4, 3]),
    "integers": (Box(-np.inf, np.inf, (2,), np.int32), [4, -3]),
    "in a Dict": (Dict({"a": Box(0, 10, (1,)), "b": Box(20, np.inf, (1,))}), [4, 23]),
}


@pytest.mark.parametrize(
    ("name", "model"), [*((name, {}) for name in SPACES), ("far from zero", {"free_log_std": True})]
)
@pytest.mark.slow
def test_ppo_learns_and_serves_the_right_action(bench, name, model):
    space, best = SPACES[name]
    iterations = 10 if name == "in a Dict" else 40
    trainer = bench.trained(
        dose_env(space, best), iterations=iterations, model={"fcnet_hiddens": [16], **model}
    )
    action = load_policy(bench.publish(trainer)).act([0.5])
    assert gymnasium.spaces.flatten(space, action) == pytest.approx(best, abs=0.5)


@pytest.mark.parametrize("name", [name for name in SPACES if name != "in a Dict"])
@pytest.mark.parametrize("run", ["SAC", "TD3", "DDPG"])
def test_an_algorithm_that_squashes_its_actions_refuses(bench, run, name):
    with pytest.raises(UserError, match=f"{run} needs finite action bounds"):
        bench.spec(dose_env(*SPACES[name]), run)


def test_it_also_refuses_with_rollout_workers_and_logged_data(bench, tmp_path):
    env = dose_env(*SPACES["mixed"])
    with pytest.raises(UserError, match="SAC needs finite action bounds"):
        bench.spec(env, "SAC", launcher={"rollout_workers": 1})
    with pytest.raises(UserError, match=r"CQL needs finite action bounds.*BC and MARWIL"):
        bench.spec(
            None, "CQL", logged_data=str(record_noise(tmp_path / "data", dose_env(*SPACES["open"])))
        )


def test_bounds_that_may_stand_for_infinity_get_a_warning(bench):
    notices = bench.spec(dose_env(Box(-1e9, 1e9, (1,)), [0])).plan.notices
    assert "small actions cannot be learned" in "".join(notices)


def test_actions_that_the_network_could_never_choose_are_refused(bench):
    with pytest.raises(UserError, match="SAC would choose actions only from -1 to 1"):
        bench.spec(dose_env(Box(-2, 2, (1,)), [0]), "SAC", normalize_actions=False)
