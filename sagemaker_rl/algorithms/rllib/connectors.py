"""Builds the connector pipelines from our connectors and the user's."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.rllib.connectors import connector_v2
from ray.rllib.connectors.common.flatten_observations import FlattenObservations
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.connectors.learner import GeneralAdvantageEstimation
from ray.rllib.core.columns import Columns
from ray.rllib.utils import force_list

from sagemaker_rl.algorithms.rllib.observation_filter import ObservationFilter
from sagemaker_rl.experience.batch import clipped_rewards

Factory = Callable[..., Any] | None
_NO_CLIP = 3e38


def _nearest_frames() -> list[SimpleNamespace]:
    return [SimpleNamespace(frame=frame) for frame in (sys._getframe(1), sys._getframe(2))]


# Each of RLlib's connectors finds its caller with `inspect.stack`, which reads the source of every
# frame and goes through all modules for it. That would add seconds to each job.
connector_v2.inspect = SimpleNamespace(**vars(inspect) | {"stack": _nearest_frames})


@dataclass(frozen=True)
class StockConnectors:
    """Those of RLlib's connectors in the user's pipeline whose work we take over, so that it can be
    exported.
    """

    flattens: bool = False
    filter_clip: float | None = None
    has_others: bool = False


def stock_connectors(factory: Factory) -> StockConnectors:
    try:
        connectors = _made_by(factory, None, None, None)
    except Exception:  # A factory that needs its env is the user's own affair.
        return StockConnectors(has_others=True)
    has_others = not all(
        _is_filter(connector) or _is_flattener(connector) for connector in connectors
    )
    clips = [
        connector.clip_by_value or _NO_CLIP for connector in connectors if _is_filter(connector)
    ]
    return StockConnectors(
        any(map(_is_flattener, connectors)), clips[0] if clips else None, has_others
    )


def env_to_module(
    factory: Factory,
    mask_sizes: Mapping[str, int],
    clip: float | None,
    update: bool,
    *arguments: Any,
) -> list[ConnectorV2]:
    # RLlib merges states by position among the connectors that have one, so the filter must come
    # first.
    ours: list[ConnectorV2] = [] if clip is None else [ObservationFilter(mask_sizes, clip, update)]
    return ours + [
        c
        for c in _made_by(factory, *arguments)
        if not (ours and _is_filter(c)) and not _is_flattener(c)
    ]


def learner(factory: Factory, clip_rewards: bool | float, *spaces: Any) -> list[ConnectorV2]:
    return [*(force_list(factory(*spaces)) if factory else []), ClipRewards(clip_rewards)]


class ClipRewards(ConnectorV2):
    """Clips in the learner's batch only, so that reported rewards stay the env's own.

    True keeps just the sign.
    """

    def __init__(self, limit: bool | float) -> None:
        super().__init__()
        self._limit = limit

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **_: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes, agents_that_stepped_only=False):
            clipped = clipped_rewards(np.asarray(episode.get_rewards(), np.float32), self._limit)
            self.add_n_batch_items(batch, Columns.REWARDS, clipped, len(episode), episode)
        return batch


class AdvantagesByPolicy(GeneralAdvantageEstimation):
    """RLlib's own uses the job's gamma and lambda for every policy, and a critic that `use_critic`
    has turned off.
    """

    def __init__(self, config: Any) -> None:
        super().__init__(gamma=config.gamma, lambda_=config.lambda_)
        self._config = config

    def __call__(self, *, rl_module: Any, batch: Any, **arguments: Any) -> Any:
        for policy, columns in batch.items():
            own = self._config.get_config_for_module(policy)
            self.gamma = own.gamma
            self.lambda_ = own.lambda_
            module = rl_module if getattr(own, "use_critic", True) else _WithoutCritic(rl_module)
            super().__call__(rl_module=module, batch={policy: columns}, **arguments)
        return batch


class _WithoutCritic:
    """Gives RLlib's estimator values of 0, so that the advantages are the returns."""

    def __init__(self, modules: Any) -> None:
        self._modules = modules
        self.framework = modules.framework

    def foreach_module(self, **arguments: Any) -> dict[str, Any]:
        values = self._modules.foreach_module(**arguments)
        return {policy: None if own is None else own * 0 for policy, own in values.items()}

    def __getitem__(self, policy: str) -> Any:
        return self._modules[policy]


def _made_by(factory: Factory, *arguments: Any) -> list[Any]:
    if factory is None:
        return []
    takes_one = getattr(getattr(factory, "__code__", None), "co_argcount", None) == 1
    return list(force_list(factory(*(arguments[:1] if takes_one else arguments))))


def _is_filter(connector: Any) -> bool:
    return (
        type(connector) is MeanStdFilter and connector.de_mean_to_zero and connector.de_std_to_one
    )


def _is_flattener(connector: Any) -> bool:
    return type(connector) is FlattenObservations and not connector._keys_to_remove
