"""Whether the engine can run a module that the user wrote."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import QNetAPI, SelfSupervisedLossAPI, TargetNetworkAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.export.traceable_policy import distribution_of


def obstacle(module: Any, family: str) -> str | None:
    """What follows 'its module' in a sentence."""
    if not isinstance(module, torch.nn.Module) or not list(module.parameters()):
        return "has no torch weights"
    if isinstance(module, SelfSupervisedLossAPI):
        return "has a loss of its own"
    if module.observation_space.shape is None:
        return "takes a Dict or a Tuple as it is, where `model.encoder` would"
    if family == "DQN":
        is_q_network = isinstance(module, QNetAPI) and isinstance(module, TargetNetworkAPI)
        return None if is_q_network else "lacks RLlib's QNetAPI or TargetNetworkAPI"
    try:
        with torch.no_grad():
            return _obstacle_in_policy(_for_learning(module))
    except Exception as error:  # RLlib's own path gives it more to read, or reports the mistake.
        return f"needs more than observations ({type(error).__name__}: {error})"


def _for_learning(module: Any) -> Any:
    spec = RLModuleSpec.from_module(module)
    spec.inference_only = False
    return spec.build().eval()


def _obstacle_in_policy(module: Any) -> str | None:
    batch = _example_batch(module)
    outputs = module.forward_exploration(batch)
    if Columns.ACTIONS in outputs or Columns.ACTION_DIST_INPUTS not in outputs:
        return "chooses its actions itself"
    classes = {module.get_exploration_action_dist_cls(), module.get_train_action_dist_cls()}
    if any(distribution_of(module, given) != "standard" for given in classes):
        return "has an action distribution of its own"
    trained = module.forward_train(batch)
    if hasattr(module, "compute_values"):
        module.compute_values(batch, embeddings=trained.get(Columns.EMBEDDINGS))
    return None


def _example_batch(module: Any) -> dict[str, Any]:
    observations = torch.stack([torch.as_tensor(module.observation_space.sample())] * 2)
    memory = Memory.of(module)
    if memory is None:
        return {Columns.OBS: observations}
    return memory.inputs(observations[:, None], torch.from_numpy(memory.initial).repeat(2, 1))
