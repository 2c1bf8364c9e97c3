"""Tests of the env and the baseline. They train nothing."""

from baseline import restock
from env import Shop
from gymnasium.utils.env_checker import check_env


def test_the_env_follows_the_api_and_repeats_with_a_seed() -> None:
    check_env(Shop(), skip_render_check=True)


def test_the_baseline_plays_legal_actions_and_makes_a_profit() -> None:
    env = Shop()
    observation, _ = env.reset(seed=0)
    total = 0.0
    is_over = False
    while not is_over:
        action = restock(observation)
        assert env.action_space.contains(action)
        observation, reward, is_terminated, is_truncated, _ = env.step(action)
        total += reward
        is_over = is_terminated or is_truncated
    assert total > 0
