"""An adapter whose observations have their action mask, and have gone through `preprocess`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sagemaker_rl.envs import mask_sources
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.checks import bad_observation
from sagemaker_rl.envs.preparation import AgentView, Preparation
from sagemaker_rl.errors import InputError, UserError


class PreparedAdapter(EnvAdapter):
    def __init__(self, inner: EnvAdapter, preparation: Preparation) -> None:
        super().__init__(inner.env, None)
        self.is_multi_agent = inner.is_multi_agent
        self.folder = inner.folder
        self._inner = inner
        self._preparation = preparation
        self._method = None
        if preparation.mask_source == mask_sources.METHOD:
            self._method = mask_sources.required_method(inner.layers())
        self._views: dict[Any, AgentView] = {}
        self._before: dict[Any, Any] = {}

    def reset(self, seed: int | None = None) -> Step:
        if not self._inner.possible_agents():  # Then each episode may bring new ids.
            self._views = {}
        self._before = {}
        return self._prepared_step(self._inner.reset(seed))

    def step(self, actions: Mapping[Any, Any]) -> Step:
        return self._prepared_step(self._inner.step(actions))

    def play(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        observation, reward, terminated, truncated, info = self._inner.play(action)
        self.episode_steps = self._inner.episode_steps
        observation = self._prepared(SOLO, observation, info, terminated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._inner.close()

    def layers(self) -> Iterator[Any]:
        return self._inner.layers()

    def possible_agents(self) -> list[Any]:
        return self._inner.possible_agents()

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return self._view(agent).spaces

    def _view(self, agent: Any) -> AgentView:
        if agent not in self._views:
            own = self._inner.spaces_of(agent)
            if own is None:
                raise UserError(
                    f"The env gives no spaces for its agent {agent!r}, which its action mask and "
                    "`preprocess` need. Set its `observation_spaces` and `action_spaces` by agent."
                )
            self._views[agent] = AgentView(own, self._preparation)
        return self._views[agent]

    def _prepared_step(self, step: Step) -> Step:
        self.episode_steps = self._inner.episode_steps
        for agent, observation in step.observations.items():
            is_over = step.has_ended(agent) and not any(step.truncated.values())
            info = step.infos.get(agent)
            step.observations[agent] = self._prepared(agent, observation, info, is_over)
            if step.has_ended(agent):
                self._before.pop(agent, None)
        return step

    def _prepared(self, agent: Any, observation: Any, info: Any, is_over: bool) -> Any:
        view = self._view(agent)
        if view.mask_size:
            observation = view.with_mask(observation, self._mask(agent, info, is_over))
        if view.preprocessor is None:
            return observation
        try:
            observation, self._before[agent] = view.preprocessed(
                observation, self._before.get(agent)
            )
        except InputError as error:
            raise bad_observation(self, agent, error) from None
        return observation

    def _mask(self, agent: Any, info: Any, is_over: bool) -> Any:
        if self._method is None:
            return mask_sources.in_info(info)
        # No action follows the end of a game, and the method may not expect the question.
        if is_over:
            return None
        with self.folder:
            mask = self._method()
        return mask.get(agent) if self.is_multi_agent else mask
