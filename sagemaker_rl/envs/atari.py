"""The games of the Arcade Learning Environment, and the usual way to play them."""

from __future__ import annotations

import importlib.util
import re
from typing import Any

import gymnasium

from sagemaker_rl.envs.adapter import SOLO, SingleAgent
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.errors import import_extra

_MAYBE_A_GAME = re.compile(r"ALE/.*|\w+(NoFrameskip|Deterministic)-v\d|[A-Z]\w+-v[04]")
_FRAME_SKIP = 4
_MOST_IDLE_FRAMES = 30


def register_if_named(env_id: str) -> None:
    if env_id in gymnasium.registry or not _MAYBE_A_GAME.fullmatch(env_id):
        return
    # An id such as Pong-v4 could also be a typing mistake.
    if re.search("ALE/|NoFrameskip|Deterministic", env_id) or importlib.util.find_spec("ale_py"):
        ale = import_extra("ale_py", "atari", f"The env {env_id}")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or each copy prints a banner.


def current_id(env_id: str) -> str:
    """The Deterministic ids are gone. Under `AtariFrames`, those of NoFrameskip play alike."""
    return env_id.replace("Deterministic-", "NoFrameskip-")


def is_game(env: Any) -> bool:
    if not isinstance(env, str):
        return False
    env = current_id(env)
    register_if_named(env)
    return env in gymnasium.registry and str(gymnasium.spec(env).entry_point).startswith("ale_py")


class _FromOldGym(gymnasium.Env[Any, Any]):
    """Gymnasium's wrappers take no env of a 2019 script."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.spec = env.spec
        self.metadata = env.metadata
        self._adapter = SingleAgent(env, None)
        own = self._adapter.spaces_of(SOLO)
        self.observation_space, self.action_space = map(to_gymnasium, (own.observation, own.action))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        step = self._adapter.reset(seed)
        return step.observations[SOLO], step.infos[SOLO]

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        return self._adapter.play(action)

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")

    def close(self) -> None:
        self._adapter.close()


class AtariFrames(gymnasium.Wrapper[Any, Any, Any, Any]):
    """As in Mnih et al. 2015. A game starts after up to 30 idle frames, and an action lasts four.

    The observation is the brighter of the last two, since sprites flicker.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        env = env if isinstance(env, gymnasium.Env) else _FromOldGym(env)
        skips_itself = env.spec is not None and env.spec.kwargs.get("frameskip") != 1
        self._game = env
        if not skips_itself:
            env = gymnasium.wrappers.MaxAndSkipObservation(env, _FRAME_SKIP)
        super().__init__(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, _MOST_IDLE_FRAMES + 1)):
            observation, _, terminated, truncated, info = self._game.step(0)
            if terminated or truncated:
                observation, info = self.env.reset(options=options)
        return observation, info
