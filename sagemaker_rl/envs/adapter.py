"""One interface over single-agent and multi-agent envs, of the four-value and the five-value API.

A single-agent env is treated as a multi-agent env whose one agent is `SOLO`.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sagemaker_rl.envs.exits import ExitsAsFaults, as_fault
from sagemaker_rl.envs.gym_spaces import class_names, from_gym
from sagemaker_rl.envs.working_folder import WorkingFolder
from sagemaker_rl.errors import InputError, UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Composite, Space

SOLO = "agent"
ALL = "__all__"


class SpaceMismatch(NamedTuple):
    name: str
    """observation or action"""
    found: str
    expected: str


@dataclass(frozen=True)
class AgentSpaces:
    observation: Space
    action: Space

    @classmethod
    def from_gym(cls, observation: Any, action: Any) -> AgentSpaces:
        return cls(
            from_gym(observation, "The observation space"), from_gym(action, "The action space")
        )

    def summary(self) -> str:
        observation = spaces.summary(self.observation)
        action = spaces.summary(self.action)
        return f"observations {observation} and actions {action}"

    def mismatch(self, observation: Space, action: Space) -> SpaceMismatch | None:
        """The first of these spaces that a network made for the given ones would not fit."""
        for name, found, expected in (
            ("observation", self.observation, observation),
            ("action", self.action, action),
        ):
            if spaces.summary(found) != spaces.summary(expected):
                return SpaceMismatch(name, spaces.summary(found), spaces.summary(expected))
        return None


@dataclass
class Step:
    """What the env said, by agent. `terminated` and `truncated` also have the key `ALL`."""

    observations: dict[Any, Any]
    infos: dict[Any, Any]
    rewards: dict[Any, Any] = field(default_factory=dict)
    terminated: dict[Any, bool] = field(default_factory=dict)
    truncated: dict[Any, bool] = field(default_factory=dict)

    def has_ended(self, agent: Any = ALL) -> bool:
        for flags in (self.terminated, self.truncated):
            if flags.get(agent) or flags.get(ALL):
                return True
        return False

    def truncate_instead(self) -> None:
        """For `no_done_at_end`: whoever has terminated counts as truncated."""
        self.truncated |= {agent: True for agent, ended in self.terminated.items() if ended}
        self.terminated = dict.fromkeys(self.terminated, False)

    @property
    def agents_to_act(self) -> list[Any]:
        return [agent for agent in self.observations if not self.has_ended(agent)]


class EnvAdapter:
    is_multi_agent = True

    def __init__(self, env: Any, horizon: int | None) -> None:
        self.env = env
        self.episode_steps = 0
        self.folder = WorkingFolder()
        self._horizon = horizon

    def reset(self, seed: int | None = None) -> Step:
        self.episode_steps = 0
        with ExitsAsFaults(), self.folder:
            return self._reset(seed)

    def step(self, actions: Mapping[Any, Any]) -> Step:
        with ExitsAsFaults(), self.folder:
            step = self._step(actions)
            self.episode_steps += 1
            if self._horizon and self.episode_steps >= self._horizon and not step.has_ended():
                self._add_waiting_agents(step)
                step.truncated |= dict.fromkeys([*step.agents_to_act, ALL], True)
        return step

    def play(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        """A step of the only agent, as Gymnasium's five values."""
        step = self.step({SOLO: action})
        return (
            step.observations[SOLO],
            step.rewards[SOLO],
            step.terminated[ALL],
            step.truncated[ALL],
            step.infos[SOLO],
        )

    def close(self) -> None:
        if hasattr(self.env, "close"):
            with ExitsAsFaults(), self.folder:
                self.env.close()

    def possible_agents(self) -> list[Any]:
        """Empty if the env does not say."""
        raise NotImplementedError

    def spaces_of(self, agent: Any) -> AgentSpaces | None:
        """None if the env does not say."""
        raise NotImplementedError

    def _reset(self, seed: int | None) -> Step:
        raise NotImplementedError

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        raise NotImplementedError

    def _add_waiting_agents(self, step: Step) -> None:
        """Adds what the agents whose turn it is not would now see and earn, if the env says."""

    def _call_reset(self, seed: int | None) -> Any:
        if seed is None:
            return self.env.reset()
        if all(_takes_seed(layer.reset) for layer in self.layers()):
            return self.env.reset(seed=seed)
        if hasattr(self.env, "seed"):
            self.env.seed(seed)
        return self.env.reset()

    def layers(self) -> Iterator[Any]:
        """The env, then each env that it wraps."""
        layer = self.env
        while True:
            yield layer
            is_wrapper = any("Wrapper" in name for name in class_names(layer))
            if not is_wrapper or not hasattr(layer, "env"):
                return
            layer = layer.env


class SingleAgent(EnvAdapter):
    is_multi_agent = False

    def __init__(self, env: Any, horizon: int | None) -> None:
        super().__init__(env, horizon)
        for attribute in ("observation_space", "action_space", "reset", "step"):
            if getattr(env, attribute, None) is None:
                raise UserError(
                    f"The env creator returned a {type(env).__name__}, which has no `{attribute}`."
                )
        self._spaces = AgentSpaces.from_gym(env.observation_space, env.action_space)

    def possible_agents(self) -> list[Any]:
        return [SOLO]

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return self._spaces

    def _reset(self, seed: int | None) -> Step:
        result = self._call_reset(seed)
        observation, info = result if self._has_info(result) else (result, {})
        return Step({SOLO: observation}, {SOLO: info})

    def _has_info(self, result: Any) -> bool:
        if not is_pair_with_info(result):
            return False
        space = self._spaces.observation
        if isinstance(space, Composite) and space.kind == "tuple":
            # An old env's observation can itself be a pair that ends in a dictionary.
            with contextlib.suppress(InputError):
                spaces.read(space, result)
                return False
        return True

    def step(self, actions: Mapping[Any, Any]) -> Step:
        with self.folder:
            observation, reward, terminated, truncated, info = self.play(actions[SOLO])
        return Step(
            {SOLO: observation}, {SOLO: info}, {SOLO: reward}, {ALL: terminated}, {ALL: truncated}
        )

    def play(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        try:
            if self.folder.path:
                with self.folder:
                    result = self.env.step(action)
            else:
                result = self.env.step(action)
        except SystemExit as error:
            raise as_fault(error) from None
        # This runs on every step, so the usual case skips the call.
        is_usual = type(result) is tuple and len(result) == 5
        if is_usual or len(checked_step_result(result)) == 5:
            observation, reward, terminated, truncated, info = result
        else:
            observation, reward, done, info = result
            truncated = bool(done) and hit_time_limit(info)
            terminated = bool(done) and not truncated
        self.episode_steps += 1
        if self._horizon and self.episode_steps >= self._horizon and not terminated:
            truncated = True
        return (
            observation,
            reward,
            bool(terminated),
            bool(truncated),
            info if isinstance(info, dict) else {},
        )


def is_pair_with_info(result: Any) -> bool:
    return isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)


def hit_time_limit(info: Any) -> bool:
    return isinstance(info, dict) and bool(info.get("TimeLimit.truncated"))


def checked_step_result(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        if isinstance(result, tuple | list):
            got = f"{len(result)} values"
        else:
            got = f"a {type(result).__name__}"
        raise UserError(
            f"The env's `step` returned {got}. It must return (observation, reward, terminated, "
            "truncated, info), or the old (observation, reward, done, info)."
        )
    return result


def _takes_seed(reset: Any) -> bool:
    parameters = inspect.signature(reset).parameters.values()
    return any(
        parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD
        for parameter in parameters
    )
