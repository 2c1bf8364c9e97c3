"""Adapters for RLlib's `MultiAgentEnv` and for both PettingZoo APIs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gymnasium.vector import VectorEnv

from sagemaker_rl.envs.adapter import (
    ALL,
    AgentSpaces,
    EnvAdapter,
    SingleAgent,
    Step,
    checked_step_result,
    hit_time_limit,
    is_pair_with_info,
)
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.envs.gym_spaces import class_names
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.envs.prepared_adapter import PreparedAdapter
from sagemaker_rl.envs.vector import VectorAdapter
from sagemaker_rl.envs.working_folder import WorkingFolder


def make_adapter(
    make_env: Callable[[Any], Any], config: Any, horizon: int | None = None
) -> EnvAdapter:
    folder = WorkingFolder()
    with ExitsAsFaults(), folder:
        adapter = adapter_for(make_env(config), horizon)
    adapter.folder.path = folder.path
    return adapter


def prepared(adapter: EnvAdapter, preparation: Preparation) -> EnvAdapter:
    if not preparation.changes_observations:
        return adapter
    if isinstance(adapter, VectorAdapter):
        adapter.prepare(preparation)
        return adapter
    return PreparedAdapter(adapter, preparation)


def adapter_for(env: Any, horizon: int | None = None) -> EnvAdapter:
    if isinstance(env, EnvAdapter):
        return env
    if isinstance(env, VectorEnv):
        return VectorAdapter(env, horizon)
    names = class_names(env) | class_names(getattr(env, "unwrapped", None))
    if "MultiAgentEnv" in names:
        return RLlibAgents(env, horizon)
    if "ParallelEnv" in class_names(env):
        return PettingZooParallel(env, horizon)
    return PettingZooTurns(env, horizon) if "AECEnv" in names else SingleAgent(env, horizon)


class _DictionaryAgents(EnvAdapter):
    def _reset(self, seed: int | None) -> Step:
        result = self._call_reset(seed)
        observations, infos = result if is_pair_with_info(result) else (result, {})
        return Step(dict(observations), dict(infos))

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        result = checked_step_result(self.env.step(dict(actions)))
        if len(result) == 5:
            observations, rewards, terminated, truncated, infos = result
        else:
            observations, rewards, done, infos = result
            truncated = {}
            for agent, is_done in done.items():
                truncated[agent] = is_done and hit_time_limit(infos.get(agent))
            truncated[ALL] = bool(done.get(ALL)) and any(map(hit_time_limit, infos.values()))
            terminated = {
                agent: is_done and not truncated[agent] for agent, is_done in done.items()
            }
        return Step(
            dict(observations), dict(infos), dict(rewards), _flags(terminated), _flags(truncated)
        )


class RLlibAgents(_DictionaryAgents):
    def possible_agents(self) -> list[Any]:
        env = self.env.unwrapped
        for attribute in ("possible_agents", "observation_spaces", "_agent_ids"):
            agents = getattr(env, attribute, None)
            # Old envs use these names for other things, such as a list of sub-envs.
            if not isinstance(agents, list | tuple | set | Mapping):
                continue
            if agents and all(isinstance(agent, str | int) for agent in agents):
                return sorted(agents, key=str)
        return []

    def spaces_of(self, agent: Any) -> AgentSpaces | None:
        observation = self._space(agent, "observation_space")
        action = self._space(agent, "action_space")
        if observation is None or action is None:
            return None
        return AgentSpaces.from_gym(observation, action)

    def _space(self, agent: Any, name: str) -> Any:
        env = self.env.unwrapped
        shared = getattr(env, name, None)
        by_agent = getattr(shared, "spaces", shared)
        if isinstance(by_agent, Mapping) and agent in by_agent:
            return by_agent[agent]
        return getattr(env, f"get_{name}")(agent)


class _PettingZoo(EnvAdapter):
    def possible_agents(self) -> list[Any]:
        return list(getattr(self.env, "possible_agents", ()))

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return AgentSpaces.from_gym(self.env.observation_space(agent), self.env.action_space(agent))

    def _with_episode_end(self, step: Step) -> Step:
        if not self.env.agents or not step.agents_to_act:
            step.truncated[ALL] = any(step.truncated.values())
            step.terminated[ALL] = not step.truncated[ALL]
        return step


class PettingZooParallel(_PettingZoo, _DictionaryAgents):
    def _reset(self, seed: int | None) -> Step:
        return self._only_agents(super()._reset(seed), ())

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        before = list(getattr(self.env, "agents", ()))
        return self._with_episode_end(self._only_agents(super()._step(actions), before))

    def _only_agents(self, step: Step, before: Iterable[Any]) -> Step:
        """PettingZoo allows other keys among the observations, such as `common`."""
        agents = {*before, *getattr(self.env, "agents", ()), *self.possible_agents(), *step.rewards}
        step.observations = {key: own for key, own in step.observations.items() if key in agents}
        return step


class PettingZooTurns(_PettingZoo):
    def _reset(self, seed: int | None) -> Step:
        self.env.reset(seed=seed)
        agent = self.env.agent_selection
        return Step({agent: self.env.observe(agent)}, {agent: self.env.infos.get(agent, {})})

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        step = Step({}, {}, {}, {ALL: False}, {ALL: False})
        self.env.step(actions[self.env.agent_selection])
        while self.env.agents:
            agent = self.env.agent_selection
            observation, reward, terminated, truncated, info = self.env.last()
            step.observations[agent] = observation
            step.rewards[agent] = reward
            step.infos[agent] = info
            step.terminated[agent] = bool(terminated)
            step.truncated[agent] = bool(truncated)
            if not step.has_ended(agent):
                break
            self.env.step(None)
        return self._with_episode_end(step)

    def _add_waiting_agents(self, step: Step) -> None:
        for agent in self.env.agents:
            if agent not in step.observations:
                step.observations[agent] = self.env.observe(agent)
                step.rewards[agent] = self.env._cumulative_rewards[agent]
                step.infos[agent] = self.env.infos.get(agent, {})


def _flags(by_agent: Mapping[Any, Any]) -> dict[Any, bool]:
    """Plain booleans, with one for `ALL` even if the env gave none."""
    return {ALL: False} | {agent: bool(flag) for agent, flag in by_agent.items()}
