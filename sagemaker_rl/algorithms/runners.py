"""RLlib's env runners, made to report their faults and to hand over recent observations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sagemaker_rl.algorithms.checked_env import CheckedEnv
from sagemaker_rl.algorithms.episode_window import EPISODES_KEY
from sagemaker_rl.algorithms.observation_filter import ObservationFilter
from sagemaker_rl.cluster import beacon, process_tuning
from sagemaker_rl.model import spaces


class _Watched:
    config: Any
    env: Any
    metrics: Any
    _env_to_module: Any
    worker_index: int | None
    num_env_steps_sampled_lifetime: int

    def __init__(self, *, config: Any, **arguments: Any) -> None:
        kind = "evaluation worker" if config.in_evaluation else "worker"
        process_tuning.after_imports()
        beacon.start(f"{kind} {arguments.get('worker_index')}")
        try:
            super().__init__(config=config, **arguments)  # type: ignore[call-arg]
        except Exception as error:
            beacon.report_fault(error)
            raise

    def sample(self, **arguments: Any) -> Any:
        with self.faults_reported():
            episodes = super().sample(**arguments)  # type: ignore[misc]
        # RLlib updates this once an iteration, so exploration would lag its schedule by as much.
        self.num_env_steps_sampled_lifetime += sum(map(len, episodes)) * (self.config.num_env_runners or 1)
        return episodes

    @contextlib.contextmanager
    def faults_reported(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (self.worker_index and self.config.ignore_env_runner_failures):
                beacon.report_fault(error, while_sampling=True)
            raise

    @property
    def filter(self) -> ObservationFilter | None:
        return next((c for c in self._env_to_module.connectors if isinstance(c, ObservationFilter)), None)

    def checked_envs(self) -> list[CheckedEnv]:
        return [env.unwrapped.checked for env in self.env.unwrapped.envs] if self.env else []

    def get_metrics(self) -> Any:
        # Counted by the env, since PPO's learner adds a step to the episodes that a local runner measures.
        finished = []
        for env in self.checked_envs():
            finished += env.finished
            env.finished = []
        if finished and not self.config.in_evaluation:
            self.metrics.log_value(EPISODES_KEY, np.array(finished), reduce="item_series")
        return super().get_metrics()  # type: ignore[misc]

    def recent_observations(self) -> dict[Any, list[Any]]:
        """Raw observations by agent, on which the exported graph is checked."""
        checked = self.checked_envs()[0]
        return {
            agent: [spaces.join(checked.recipe.agents[agent].features.agent.observation, parts) for parts in recent]
            for agent, recent in checked.recent.items()
        }


class WatchedRunner(_Watched, SingleAgentEnvRunner):
    pass


class WatchedMultiAgentRunner(_Watched, MultiAgentEnvRunner):
    pass
