"""A Gymnasium env with the old gym's API and spaces, for scripts and wrappers that expect them."""

from __future__ import annotations

from typing import Any

import gym
import gymnasium


class FourValueEnv(gym.Env):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._env = env
        self._next_seed: int | None = None
        self.observation_space = _old_space(env.observation_space)
        self.action_space = _old_space(env.action_space)
        self.metadata = {**env.metadata, "render.modes": ["rgb_array"]}
        self.spec = env.spec  # type: ignore[assignment]

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._next_seed = seed
        return [seed]

    def reset(
        self, *, seed: int | None = None, return_info: bool = False, options: Any = None
    ) -> Any:
        seed = self._next_seed if seed is None else seed
        self._next_seed = None
        observation, info = self._env.reset(seed=seed, options=options)
        return (observation, info) if return_info else observation

    def step(self, action: Any) -> tuple[Any, Any, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self._env.step(action)
        if truncated:
            info = {**info, "TimeLimit.truncated": not terminated}
        return observation, reward, bool(terminated or truncated), info

    def render(self, mode: str = "rgb_array") -> Any:
        self._env.unwrapped.render_mode = mode
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._env.get_wrapper_attr(name)


def _old_space(space: Any) -> Any:
    if isinstance(space, gymnasium.spaces.Box):
        return gym.spaces.Box(space.low, space.high, space.shape, space.dtype)  # type: ignore[arg-type]
    if isinstance(space, gymnasium.spaces.Discrete):
        return gym.spaces.Discrete(int(space.n), start=int(space.start))
    if isinstance(space, gymnasium.spaces.Tuple):
        return gym.spaces.Tuple([_old_space(part) for part in space.spaces])
    if isinstance(space, gymnasium.spaces.Dict):
        return gym.spaces.Dict({key: _old_space(part) for key, part in space.spaces.items()})
    return space
