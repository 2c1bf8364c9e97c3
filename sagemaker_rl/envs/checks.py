"""Checks what an env returns, and says where it went wrong."""

from __future__ import annotations

import inspect
import math
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import EnvAdapter, Step
from sagemaker_rl.errors import InputError, NotFiniteFault, UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Space


def read_observation(
    adapter: EnvAdapter, agent: Any, space: Space, observation: Any
) -> list[Array]:
    try:
        return spaces.read(space, observation, "observation")
    except InputError as error:
        raise bad_observation(adapter, agent, error) from None


def bad_observation(adapter: EnvAdapter, agent: Any, error: InputError) -> Exception:
    kind = NotFiniteFault if isinstance(error, spaces.NotFinite) else UserError
    return kind(f"The env returned a bad observation{where(adapter, agent)}: {error}")


def read_rewards(adapter: EnvAdapter, step: Step) -> dict[Any, float]:
    return {agent: read_reward(adapter, agent, reward) for agent, reward in step.rewards.items()}


def read_reward(adapter: EnvAdapter, agent: Any, reward: Any) -> float:
    try:
        number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError):
        raise UserError(
            f"The env's reward{where(adapter, agent)} is {reward!r:.80}, not a number."
        ) from None
    if not math.isfinite(number):
        raise NotFiniteFault(
            f"The env returned a reward of {_named(number)}{where(adapter, agent)}."
        )
    return number


def _named(number: float) -> str:
    return "NaN" if math.isnan(number) else "infinity"


def where(adapter: EnvAdapter, agent: Any) -> str:
    *_, env = adapter.layers()
    code = getattr(
        inspect.unwrap(env.step if adapter.episode_steps else env.reset), "__code__", None
    )
    source = f" ({code.co_filename}:{code.co_firstlineno}, in {code.co_name})" if code else ""
    whose = f" for the agent {agent!r}" if adapter.is_multi_agent else ""
    when = "reset (step 0)"
    if adapter.episode_steps:
        when = f"step {adapter.episode_steps} of an episode"
    return f"{whose} at {when}{source}"
