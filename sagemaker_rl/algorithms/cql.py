"""RLlib's CQL (Kumar et al. 2020): SAC whose critics are held down on actions that are not in the
data.
"""

from __future__ import annotations

import math
from types import SimpleNamespace

import gymnasium
from ray.rllib.algorithms import cql
from ray.rllib.algorithms.cql.torch.cql_torch_learner import CQLTorchLearner
from ray.rllib.algorithms.cql.torch.default_cql_torch_rl_module import DefaultCQLTorchRLModule
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import SoftActor
from sagemaker_rl.algorithms.engine.offline import REPLAY_SETTINGS, OfflineAlgorithm, OfflineConfig
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import SACModule
from sagemaker_rl.algorithms.sac import SACLearner
from sagemaker_rl.experience.batch import Array


class CQLConfig(OfflineConfig, cql.CQLConfig):
    # RLlib's loss does not read the Lagrangian settings.
    UNUSED = (*OfflineConfig.UNUSED, *REPLAY_SETTINGS, "lagrangian", "lagrangian_thresh")

    def __init__(self) -> None:
        super().__init__(CQL)
        self.min_sample_timesteps_per_iteration = 25_000
        # RLlib's own defaults for these two fail its own checks.
        self.lr = None
        self.replay_buffer_config = {"type": "EpisodeReplayBuffer"}


class CQL(OfflineAlgorithm, cql.CQL):
    get_default_config = staticmethod(CQLConfig)


class CQLModule(SACModule, DefaultCQLTorchRLModule):
    def setup(self) -> None:
        super().setup()
        # RLlib draws its random actions from this space, though the critics take actions from -1 to
        # 1.
        self.action_space: gymnasium.spaces.Box = gymnasium.spaces.Box(
            -1, 1, self.action_space.shape
        )


class CQLLearner(SACLearner):
    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        batch = batch.converted(self.tensor)
        columns = {
            Columns.OBS: batch.observations,
            Columns.ACTIONS: batch.actions,
            Columns.REWARDS: batch.rewards,
            Columns.NEXT_OBS: batch.next_observations,
            Columns.TERMINATEDS: batch.discounts == 0,
        }
        # RLlib compares `bc_iters` with a count that each report sets back to 0. The optimiser's is
        # never lost.
        bc_iters = math.inf if self.optimizers[0].steps < self.config.bc_iters else 0
        settings = SimpleNamespace(**vars(self.config) | {"bc_iters": bc_iters})
        with self.training_mode():
            outputs = self.module.forward_train(columns)
        loss = self.host.compute_loss_for_module(
            module_id=self.name, config=settings, batch=columns, fwd_out=outputs
        )
        for name, optimizer in self.host.get_optimizers_for_module(self.name):
            optimizer.differentiate(self.host._temp_losses.pop((self.name, f"{name}_loss")))
        errors = (
            outputs[QF_PREDS].detach() - batch.rewards - batch.discounts * outputs["q_target_next"]
        )
        return float(loss.detach()), errors.abs().cpu().numpy()


RECORD = AlgorithmRecord(
    name="CQL",
    cls=CQL,
    family="SAC",
    module=CQLModule,
    engine=EngineParts(CQL, SoftActor, CQLLearner, CQLTorchLearner),
    action_kinds=("box",),
)
