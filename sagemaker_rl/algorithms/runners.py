"""RLlib's env runners, made to report their faults and to hand over recent observations."""

from __future__ import annotations

import itertools
from typing import Any

from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from sagemaker_rl.algorithms.episode_window import EPISODES_KEY
from sagemaker_rl.cluster import beacon
from sagemaker_rl.model import spaces


class _Watched:
    config: Any
    env: Any
    metrics: Any
    worker_index: int | None

    def __init__(self, *, config: Any, **arguments: Any) -> None:
        kind = "evaluation worker" if config.in_evaluation else "worker"
        beacon.start(f"{kind} {arguments.get('worker_index')}")
        try:
            super().__init__(config=config, **arguments)  # type: ignore[call-arg]
        except Exception as error:
            beacon.report_fault(error)
            raise

    def sample(self, **arguments: Any) -> Any:
        try:
            return super().sample(**arguments)  # type: ignore[misc]
        except Exception as error:
            if not (self.worker_index and self.config.ignore_env_runner_failures):
                beacon.report_fault(error, while_sampling=True)
            raise

    def get_metrics(self) -> Any:
        # Counted by the env, since PPO's learner adds a step to the episodes that a local runner measures.
        for env in self.env.unwrapped.envs if self.env else ():
            finished, env.unwrapped.checked.finished = env.unwrapped.checked.finished, []
            for number in () if self.config.in_evaluation else itertools.chain(*finished):
                self.metrics.log_value(EPISODES_KEY, float(number), reduce="item_series")
        return super().get_metrics()  # type: ignore[misc]

    def recent_observations(self) -> dict[Any, list[Any]]:
        """Raw observations by agent, on which the exported graph is checked."""
        checked = self.env.unwrapped.envs[0].unwrapped.checked
        return {
            agent: [spaces.join(checked.recipe.agents[agent].features.agent.observation, parts) for parts in recent]
            for agent, recent in checked.recent.items()
        }


class WatchedRunner(_Watched, SingleAgentEnvRunner):
    pass


class WatchedMultiAgentRunner(_Watched, MultiAgentEnvRunner):
    pass
