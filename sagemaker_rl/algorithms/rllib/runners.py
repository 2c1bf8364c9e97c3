"""RLlib's env runners, made to report their faults and to hand over recent observations."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import ray
import torch
from gymnasium.wrappers import NormalizeReward
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.connectors.module_to_env import NormalizeAndClipActions
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space

from sagemaker_rl.algorithms.rllib import infos
from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv
from sagemaker_rl.algorithms.rllib.episode_window import EPISODES_KEY
from sagemaker_rl.algorithms.rllib.observation_filter import ObservationFilter
from sagemaker_rl.algorithms.rllib.training_env import learnable_action_space
from sagemaker_rl.cluster import heartbeat
from sagemaker_rl.envs import luck
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.model import spaces

MOST_EXTRA_STEPS = 10_000
"""How far an evaluation that is measured in steps may go on, for each env, so that an
episode ends.
"""
_STEPS_AT_ONCE = 10


def _is_restarted_actor() -> bool:
    context = ray.get_runtime_context()
    return bool(context.get_actor_id() and context.was_current_actor_reconstructed)


class _OwnRewards(RLlibCallback):
    """Evaluation scores by the env's rewards, whatever callbacks and connectors make of them."""

    def __init__(self) -> None:
        self._by_episode: dict[Any, list[float]] = {}

    def on_episode_step(self, *, episode: Any, env_runner: Any, env_index: int, **_: Any) -> None:
        unclaimed = env_runner.env.unwrapped.envs[env_index].unwrapped.checked.unclaimed_rewards
        for agent, own in getattr(episode, "agent_episodes", {SOLO: episode}).items():
            rewards = self._by_episode.setdefault(own, [])
            if len(rewards) < len(own):
                rewards.append(unclaimed.pop(agent, 0.0))

    def put_back(self) -> None:
        for episode, rewards in self._by_episode.items():
            for index, reward in enumerate(rewards):
                episode.set_rewards(new_data=reward, at_indices=index)
        self._by_episode.clear()


class _Watched:
    config: Any
    env: Any
    metrics: Any
    module: Any
    _env_to_module: Any
    _done_episodes_for_metrics: list[Any]
    worker_index: int | None
    num_env_steps_sampled_lifetime: int
    _seed: int | None
    _callbacks: list[Any]

    def __init__(self, *, config: Any, **arguments: Any) -> None:
        kind = "evaluation worker" if config.in_evaluation else "worker"
        heartbeat.start(f"{kind} {arguments.get('worker_index')}")
        try:
            with ExitsAsFaults():
                super().__init__(config=config, **arguments)  # type: ignore[call-arg]
        except Exception as error:
            heartbeat.report_fault(error)
            raise
        self._act_in_evaluation_mode()
        self._own_rewards = _OwnRewards() if config.in_evaluation else None
        if self._own_rewards:
            self._callbacks.insert(0, self._own_rewards)

    def make_env(self) -> None:
        """A callback may make the envs anew, and the episodes that the old ones finished still
        count.
        """
        before = self.checked_envs()
        self._choose_seed(is_remade=bool(before))
        with luck.seeded(self._seed):
            super().make_env()  # type: ignore[misc]
        for env in self.checked_envs() if self.config.in_evaluation else ():
            env.unclaimed_rewards = {}
        for old, new in zip(before, self.checked_envs(), strict=False):
            new.finished = old.finished
            new.evaluation_seeds = old.evaluation_seeds

    def _choose_seed(self, is_remade: bool) -> None:
        """RLlib's is the same at each start, and is that of the next runner of the next seed."""
        place = (self.worker_index or 0, self.config.steps_at_start, int(is_remade))
        if self._seed is not None and any(place):
            is_restarted = self.worker_index and _is_restarted_actor()
            self._seed = luck.own_seed(None if is_restarted else self._seed, *place)

    def sample(self, **arguments: Any) -> Any:
        with self.faults_reported():
            episodes = super().sample(**arguments)  # type: ignore[misc]
        # RLlib updates this once an iteration, so exploration would lag its schedule by as much.
        self.num_env_steps_sampled_lifetime += sum(map(len, episodes)) * (
            self.config.num_env_runners or 1
        )
        if self._own_rewards:
            self._own_rewards.put_back()
        return episodes

    @contextlib.contextmanager
    def faults_reported(self) -> Iterator[None]:
        try:
            with ExitsAsFaults():
                yield
        except Exception as error:
            if not (self.worker_index and self.config.ignore_env_runner_failures):
                heartbeat.report_fault(error, while_sampling=True)
            raise
        finally:
            luck.PROCESS.resume()

    @property
    def filter(self) -> ObservationFilter | None:
        return next(
            (c for c in self._env_to_module.connectors if isinstance(c, ObservationFilter)), None
        )

    @property
    def modules(self) -> Mapping[str, Any]:
        """By policy."""
        if self.module is None:
            return {}
        return (
            self.module._rl_modules if self.config.is_multi_agent else {DEFAULT_POLICY: self.module}
        )

    def _act_in_evaluation_mode(self) -> None:
        """As the exported graph does: with no dropout, and with BatchNorm's running statistics."""
        for module in self.modules.values():
            if isinstance(module, torch.nn.Module):
                module.eval()

    def checked_envs(self) -> list[CheckedEnv]:
        return [env.unwrapped.checked for env in self.env.unwrapped.envs] if self.env else []

    def get_metrics(self) -> Any:
        # Counted by the env, since PPO's learner adds a step to the episodes that a local runner
        # measures.
        finished = []
        for env in self.checked_envs():
            finished += env.finished
            env.finished.clear()
        if finished and not self.config.in_evaluation:
            self.metrics.log_value(EPISODES_KEY, np.array(finished), reduce="item_series")
        return super().get_metrics()  # type: ignore[misc]

    def begin_evaluation(self, state: Mapping[str, Any]) -> None:
        """Takes the policy, and forgets whatever earlier ones played."""
        self.set_state(state)  # type: ignore[attr-defined]
        self._act_in_evaluation_mode()
        self._needs_initial_reset = True
        for env in self.checked_envs():
            env.begin_evaluation()
        self.get_metrics()

    def play_for_score(
        self, duration: int, unit: str, may_overrun: bool
    ) -> tuple[list[tuple[float, int]], Any]:
        """Returns the return and the length of each episode that counts, and RLlib's metrics.

        Each env has its own share of the episodes. RLlib takes the first to end, which favours
        short ones.
        """
        count = len(self.checked_envs())
        if unit == "timesteps":
            self.sample(num_timesteps=duration, force_reset=True)
            shares = [max(1, len(env.finished)) for env in self.checked_envs()]
            rounds: Iterable[int] = range(MOST_EXTRA_STEPS // _STEPS_AT_ONCE if may_overrun else 0)
        else:
            if count == 1:
                self.sample(num_episodes=duration)
            else:
                self.sample(num_timesteps=count, force_reset=True)
            shares = [len(range(index, duration, count)) for index in range(count)]
            rounds = itertools.count()
        for _ in rounds:
            counts = [len(env.finished) for env in self.checked_envs()]
            # If only a callback or its wrapper ends episodes, the envs see no end, and RLlib's
            # figures must do.
            ends_elsewhere = not any(counts) and len(self._done_episodes_for_metrics) >= sum(shares)
            if ends_elsewhere or all(
                done >= share for done, share in zip(counts, shares, strict=True)
            ):
                break
            self.sample(num_timesteps=_STEPS_AT_ONCE * count)
        pairs = zip(self.checked_envs(), shares, strict=True)
        return [
            episode for env, share in pairs for episode in env.finished[:share]
        ], self.get_metrics()

    def recent_observations(self) -> dict[Any, list[Any]]:
        """Raw observations by agent, on which the exported graph is checked."""
        checked = self.checked_envs()[0]
        return {
            agent: [
                spaces.join(checked.recipe.agents[agent].encoding.agent.observation, parts)
                for parts in recent
            ]
            for agent, recent in checked.recent.items()
        }


class WatchedRunner(_Watched, SingleAgentEnvRunner):
    def make_env(self) -> None:
        super().make_env()
        if not self.config.is_multi_agent:  # The fast path's runner for several agents is one too.
            infos.keep_apart(self.env)
        if self.config.env.recipe.normalises_rewards:
            copies = self.env.unwrapped.envs
            copies[:] = [NormalizeReward(own, self.config.gamma) for own in copies]


class WatchedMultiAgentRunner(_Watched, MultiAgentEnvRunner):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        for connector in self._module_to_env.connectors if self.env else ():
            if isinstance(connector, NormalizeAndClipActions):
                connector._action_space_struct = _ActionSpaces(self, connector._action_space_struct)


class _ActionSpaces(dict[Any, Any]):
    """By agent, also for one that comes under a new id."""

    def __init__(self, runner: _Watched, known: Mapping[Any, Any]) -> None:
        super().__init__(known)
        self._runner = runner

    def __missing__(self, agent: Any) -> Any:
        design = self._runner.checked_envs()[0].design_of(agent)
        return get_base_struct_from_space(learnable_action_space(design))
