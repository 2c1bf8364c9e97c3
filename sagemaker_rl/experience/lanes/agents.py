"""The agents of multi-agent envs. Each has a lane from its first observation to its end."""

from __future__ import annotations

import collections
import heapq
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from sagemaker_rl.envs.adapter import ALL, Step
from sagemaker_rl.experience.batch import Array, Experience
from sagemaker_rl.experience.lanes.interface import Acted, Outcome, Waiting

PolicyMapping = Callable[[Any], str]


class AgentsEnv(Protocol):
    """Each observation in its steps is one array, and each reward a float."""

    def reset(self, seed: int | None) -> Step: ...

    def step_with(self, env_actions: Mapping[Any, Any]) -> Step: ...

    def env_actions(self, agent: Any, batch: Array) -> list[Any]:
        """Takes the network's own actions, a row for each lane that is like this agent."""


@dataclass(slots=True)
class _Agent:
    id: Any
    policy: str
    lane: int
    observation: Any = None
    steps: int = 0
    awaits_outcome: bool = False
    reward: float = 0.0
    """Since its latest action."""


@dataclass
class _Game:
    """One episode of one env."""

    policy_of: PolicyMapping
    agents: dict[Any, _Agent] = field(default_factory=dict)
    to_act: list[_Agent] = field(default_factory=list)
    policies: dict[Any, str] = field(default_factory=dict)
    returns: dict[Any, float] = field(default_factory=lambda: collections.defaultdict(float))


class FinishedGame(NamedTuple):
    returns: dict[Any, float]
    policies: dict[Any, str]


class Agents:
    def __init__(
        self,
        envs: Sequence[AgentsEnv],
        seed: int | None,
        new_mapping: Callable[[], PolicyMapping],
    ) -> None:
        """`new_mapping` is called for each episode."""
        self.env_count = len(envs)
        self.finished: list[FinishedGame] = []
        """Those that have not been reported yet."""
        self.steps: collections.Counter[Any] = collections.Counter()
        """How often each agent has acted since the last report."""
        self._envs = envs
        self._seed = seed
        self._new_mapping = new_mapping
        self._games: dict[int, _Game] = {}
        self._free_lanes: list[int] = []
        self._new_lanes = itertools.count()
        self._waiting: dict[str, list[tuple[int, _Agent]]] = {}
        self._outcomes: dict[str, list[tuple[Any, ...]]] = {}

    @property
    def is_playing(self) -> bool:
        return bool(self._games)

    def start_episodes(self, restart: bool) -> int:
        for index, env in enumerate(self._envs):
            if restart and index not in self._games:
                step = env.reset(None if self._seed is None else self._seed + index)
                self._games[index] = _Game(self._new_mapping())
                self._follow(self._games[index], step)
        return len(self._games)

    def waiting(self) -> Mapping[str, Waiting]:
        self._waiting = {}
        for index, game in self._games.items():
            for agent in game.to_act:
                self._waiting.setdefault(agent.policy, []).append((index, agent))
        return {
            policy: Waiting(
                lanes=np.array([agent.lane for _, agent in own]),
                observations=np.array([agent.observation for _, agent in own]),
                starting=[agent.lane for _, agent in own if not agent.steps],
            )
            for policy, own in self._waiting.items()
        }

    def step(self, acted: Mapping[str, Acted]) -> Mapping[str, Outcome]:
        actions = self._actions_by_env(acted)
        self._outcomes = {}
        for index, game in list(self._games.items()):
            step = self._envs[index].step_with(actions[index])
            self._follow(game, step)
            if step.has_ended():
                self.finished.append(FinishedGame(game.returns, game.policies))
                del self._games[index]
        return {
            policy: Outcome(*map(np.array, zip(*rows, strict=True)))
            for policy, rows in self._outcomes.items()
        }

    def after_cut(self, experience: Experience) -> Experience:
        return experience

    def _actions_by_env(self, acted: Mapping[str, Acted]) -> dict[int, dict[Any, Any]]:
        """In the order in which each env gave its observations."""
        actions = {
            index: dict.fromkeys(agent.id for agent in game.to_act)
            for index, game in self._games.items()
        }
        for policy, own in self._waiting.items():
            index, first = own[0]
            env_actions = self._envs[index].env_actions(first.id, acted[policy].actions)
            for (index, agent), action in zip(own, env_actions, strict=True):
                actions[index][agent.id] = action
                self.steps[agent.id] += 1
                agent.steps += 1
                agent.awaits_outcome = True
                agent.reward = 0.0
        return actions

    def _follow(self, game: _Game, step: Step) -> None:
        """An agent's rewards add up until it next observes or ends, and go to its last action."""
        for name, reward in step.rewards.items():
            game.returns[name] += reward
            if name in game.agents:
                game.agents[name].reward += reward
        ended = {name for name, flag in step.terminated.items() if flag}
        ended |= {name for name, flag in step.truncated.items() if flag}
        game.to_act = []
        for name, observation in step.observations.items():
            goes_on = name not in ended and ALL not in ended
            if goes_on and name not in game.agents:
                self._enter(game, name)
            if agent := game.agents.get(name):
                agent.observation = observation
                if goes_on:
                    self._add_outcome(agent, terminated=False, truncated=False)
                    game.to_act.append(agent)
        for name in list(game.agents) if ended else ():
            if name in ended or ALL in ended:
                # An agent's own flags win over those of the whole episode.
                terminated = bool(step.terminated.get(name if name in ended else ALL))
                agent = game.agents.pop(name)
                self._add_outcome(agent, terminated, truncated=not terminated)
                heapq.heappush(self._free_lanes, agent.lane)

    def _enter(self, game: _Game, name: Any) -> None:
        if name not in game.policies:
            game.policies[name] = game.policy_of(name)
        lane = heapq.heappop(self._free_lanes) if self._free_lanes else next(self._new_lanes)
        game.agents[name] = _Agent(name, game.policies[name], lane)

    def _add_outcome(self, agent: _Agent, terminated: bool, truncated: bool) -> None:
        if agent.awaits_outcome:
            agent.awaits_outcome = False
            row = (agent.lane, agent.observation, agent.reward, terminated, truncated)
            self._outcomes.setdefault(agent.policy, []).append(row)
