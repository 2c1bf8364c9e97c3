"""RLlib wrapped the Atari game that a 2019 script made."""

import gymnasium
import pytest

from sagemaker_rl.compat.four_value_env import FourValueEnv
from sagemaker_rl.envs.creators import find_creator
from sagemaker_rl.evaluation import evaluate

pytestmark = pytest.mark.slow
SMALL = {"model": {"conv_filters": [[4, 8, 8]]}, "horizon": 30}


def make_game(config):
    assert not config
    return FourValueEnv(find_creator("BreakoutNoFrameskip-v4").make({}))


def test_it_trains_on_small_grey_stacks_and_is_served_raw_frames(bench):
    trainer = bench.trained(make_game, launcher={"old_meanings": True}, **SMALL)
    design = trainer.spec.algorithm_spec.policies["default_policy"]
    assert (design.served_space.shape, design.encoding.space.shape) == ((210, 160, 3), (84, 84, 4))
    assert trainer.spec.plan.option("clip_rewards") is True
    played = evaluate(bench.publish(trainer), env=make_game, episodes=1, info=["frame_number"])
    assert 4 * 30 < played.info["frame_number"]["last"] <= 4 * 30 + 30


def test_todays_script_and_a_game_that_is_prepared_already_stay_as_they_are(bench):
    def grey(config):
        game = find_creator("BreakoutNoFrameskip-v4").make({})
        return gymnasium.wrappers.GrayscaleObservation(game, keep_dim=True)

    for env, is_old in ((make_game, False), (grey, True)):
        spec = bench.spec(env, launcher={"old_meanings": is_old}, **SMALL)
        assert not spec.plan.option("preprocess")
