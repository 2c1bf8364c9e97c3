"""An evaluation function gets the env's own rewards, whatever shapes them for training."""

import gymnasium
import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from toy_agents import Parallel, Turns
from toy_envs import Corridor


class Shaping(RLlibCallback):
    def on_episode_step(self, *, episode, **_):
        for own in getattr(episode, "agent_episodes", {0: episode}).values():
            if len(own):
                own.set_rewards(new_data=100.0, at_indices=-1)


class Wrapping(RLlibCallback):
    def on_environment_created(self, *, env, **_):
        env.envs[:] = [gymnasium.wrappers.TransformReward(own, lambda _: 100.0) for own in env.envs]


@pytest.mark.parametrize(
    ("env", "callbacks"),
    [(Corridor, Shaping), (Corridor, Wrapping), (Parallel, Shaping), (Turns, Shaping)],
)
@pytest.mark.parametrize("amount", [{"num_episodes": 3}, {"num_timesteps": 7}])
def test_it_sees_no_shaped_reward(bench, env, callbacks, amount):
    def play(runner):
        returns = {}
        for episode in [own for _ in range(4) for own in runner.sample(**amount)]:
            returns[episode.id_] = returns.get(episode.id_, 0) + episode.get_return()
        earned = [total for total, _ in runner.checked_envs()[0].finished]
        assert any(earned)
        assert list(returns.values())[: len(earned)] == pytest.approx(earned)
        return np.mean(earned)

    def judge(algorithm, runners):
        return {"episode_return_mean": play(runners.local_env_runner)}

    config = {"evaluation_interval": 1, "custom_evaluation_function": judge}
    if env is Corridor:
        config["env_config"] = {"bonus": 1}
    assert bench.trained(env, callbacks=callbacks, **config).row["evaluation_return_mean"]
