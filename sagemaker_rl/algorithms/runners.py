"""RLlib's env runners, made to report their faults and to hand over recent observations."""

from __future__ import annotations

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

    def _log_episode_metrics(self, length: int, reward: float, *others: Any) -> None:
        super()._log_episode_metrics(length, reward, *others)  # type: ignore[misc]
        if not self.config.in_evaluation:
            for number in (reward, length):
                self.metrics.log_value(EPISODES_KEY, float(number), reduce="item_series")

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
