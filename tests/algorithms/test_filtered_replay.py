"""A replay buffer under `observation_filter`, whose statistics move while it fills."""

import numpy as np
import pytest
from known_envs import Rising
from ray.rllib.callbacks.callbacks import RLlibCallback

from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.training.trials.trainer import Trainer

FILTER = {"observation_filter": "MeanStdFilter"}


def drawn_prices(trainer):
    """What each drawn observation stands for under the present statistics, and what it was."""
    batch = trainer.algorithm.draw(DEFAULT_POLICY, 100)
    restored = trainer.algorithm.env_runner.filter.restored
    following = restored(batch.next_observations)[:, 0] - 1
    return np.append(restored(batch.observations)[:, 0], following), np.tile(batch.rewards, 2)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_old_steps_are_filtered_by_the_present_statistics(bench, workers):
    trainer = bench.trained(Rising, "DQN", iterations=2, num_workers=workers, **FILTER)
    np.testing.assert_allclose(*drawn_prices(trainer), atol=0.01)


def test_a_buffer_is_converted_when_a_resumed_job_holds_the_other_kind(bench):
    def resumed(**config):
        spec = bench.spec(Rising, "DQN", folder=bench.folder / "job", **FILTER, **config)
        return bench.keep(Trainer(spec))

    trainer = resumed()
    trainer.iterate()
    trainer.save()
    for others in ({"callbacks": RLlibCallback}, {"launcher": {"fast": False}}):
        for config in (others, {}):
            trainer = resumed(**config)
            assert trainer.algorithm.local_replay_buffer.get_num_timesteps() == 60
            trainer.row["training_iteration"] += 1
            trainer.save()
        np.testing.assert_allclose(*drawn_prices(trainer), atol=0.01)
