"""Calls callbacks that were written for RLlib's old stack: a dictionary of functions, or an
old-style class.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.model import spaces

HOOKS = (
    "on_episode_start",
    "on_episode_step",
    "on_episode_end",
    "on_sample_end",
    "on_train_result",
)
_OLD_PARAMETERS = {"worker", "base_env", "policies", "trainer"}
_shown: dict[int, OldEpisode] = {}
"""By the identity of RLlib's episode, while a callback has that."""


def is_old_style(function: Callable[..., Any]) -> bool:
    """Whether it cannot be called without an argument of the old stack."""
    parameters = inspect.signature(function).parameters.values()
    return any(p.name in _OLD_PARAMETERS and p.default is p.empty for p in parameters)


def taking_dictionary(function: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    """Passes just the arguments that it names, since their set changed from release to release."""
    parameters = inspect.signature(function).parameters
    if any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        return lambda arguments: function(**arguments)
    return lambda arguments: function(
        **{name: value for name, value in arguments.items() if name in parameters}
    )


@contextlib.contextmanager
def with_old_attributes(episode: Any, old: OldEpisode) -> Iterator[None]:
    """Many callbacks have today's signature and still use `episode.user_data` or the like.

    RLlib's episodes have slots, so for this block the episode becomes a subclass that has those
    attributes.
    """
    own_class: type = type(episode)
    _shown[id(episode)] = old
    episode.__class__ = _class_with_old_attributes(own_class)
    try:
        yield
    finally:
        episode.__class__ = own_class
        del _shown[id(episode)]


@functools.cache
def _class_with_old_attributes(episode_class: type) -> type:
    def forwarded(name: str) -> property:
        return property(
            lambda episode: getattr(_shown[id(episode)], name),
            lambda episode, value: setattr(_shown[id(episode)], name, value),
        )

    def reduce(episode: Any, protocol: int) -> tuple[Any, ...]:
        """A copy is a plain episode."""
        return (
            object.__new__,
            (episode_class,),
            *object.__reduce_ex__(episode, max(protocol, 2))[2:],
        )

    names = [*vars(OldEpisode), *vars(OldEpisode(None))]
    old = {
        name: forwarded(name)
        for name in names
        if not name.startswith("_") and not hasattr(episode_class, name)
    }
    return type(
        episode_class.__name__, (episode_class,), {**old, "__slots__": (), "__reduce_ex__": reduce}
    )


class OldEpisode:
    """The old episode object. It lasts a whole episode, while RLlib's own is cut at each batch."""

    def __init__(self, checked_env: Any) -> None:
        self.user_data: dict[str, Any] = {}
        self.custom_metrics: dict[str, Any] = {}
        self.hist_data: dict[str, Any] = {}
        self.media: dict[str, Any] = {}
        self.agent_rewards: dict[tuple[Any, str], float] = {}
        self.length = 0
        self.total_reward = 0.0
        self._env = checked_env
        self._current: Any = None
        # Actions and rewards by agent.
        self._latest: tuple[Any, Any] = ({}, {})
        self._earlier = self._latest

    def follow(self, episode: Any, stepped: bool) -> None:
        self._current = episode
        if stepped:
            self._earlier = self._latest
            self._latest = (dict(self._env.last_actions), self._env.last_rewards)
            self.length += 1
            for agent, reward in self._env.last_rewards.items():
                key = (agent, self.policy_for(agent))
                self.agent_rewards[key] = self.agent_rewards.get(key, 0.0) + reward
                self.total_reward += reward

    @property
    def episode_id(self) -> str:
        return str(self._current.id_)

    def policy_for(self, agent_id: Any = SOLO) -> str:
        return (
            str(self._current.module_for(agent_id))
            if self._env.adapter.is_multi_agent
            else DEFAULT_POLICY
        )

    def get_agents(self) -> list[Any]:
        return list(self._env.last_infos)

    def last_info_for(self, agent_id: Any = SOLO) -> Any:
        return self._env.last_infos.get(self._agent(agent_id))

    def last_action_for(self, agent_id: Any = SOLO) -> Any:
        return self._env.last_actions.get(self._agent(agent_id))

    def prev_action_for(self, agent_id: Any = SOLO) -> Any:
        return self._earlier[0].get(self._agent(agent_id), self.last_action_for(agent_id))

    def prev_reward_for(self, agent_id: Any = SOLO) -> float:
        return float(self._earlier[1].get(self._agent(agent_id), 0.0))

    def last_pi_info_for(self, agent_id: Any = SOLO) -> dict[str, Any]:
        is_multi_agent = self._env.adapter.is_multi_agent
        own = self._current.agent_episodes[agent_id] if is_multi_agent else self._current
        return {
            key: outputs.get(-1)
            for key, outputs in own.extra_model_outputs.items()
            if outputs.len_incl_lookback()
        }

    def last_reward_for(self, agent_id: Any = SOLO) -> float:
        return float(self._env.last_rewards.get(self._agent(agent_id), 0.0))

    def last_raw_obs_for(self, agent_id: Any = SOLO) -> Any:
        agent = self._agent(agent_id)
        return spaces.join(
            self._env.recipe.agents[agent].encoding.agent.observation, self._env.recent[agent][-1]
        )

    def last_observation_for(self, agent_id: Any = SOLO) -> Any:
        agent = self._agent(agent_id)
        return self._env.recipe.agents[agent].encoding.encode(self._env.recent[agent][-1])

    def _agent(self, agent_id: Any) -> Any:
        """The old stack's name for a lone agent changed over time."""
        return agent_id if self._env.adapter.is_multi_agent else SOLO

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current, name)
