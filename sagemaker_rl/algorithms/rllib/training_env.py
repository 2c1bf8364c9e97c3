"""A `CheckedEnv` as RLlib takes it, with the tidy spaces that its networks can handle."""

from __future__ import annotations

from typing import Any, ClassVar

import gymnasium
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv, EnvRecipe
from sagemaker_rl.algorithms.rllib.infos import Info
from sagemaker_rl.cluster import interruption
from sagemaker_rl.envs.adapter import ALL, SOLO, Step
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.spaces import Leaf, Space


def env_class(recipe: EnvRecipe, multi_agent: bool) -> type:
    """RLlib takes an env as a class.

    This one is pickled with its recipe, so it needs no registration.
    """
    base = TrainingMultiAgentEnv if multi_agent else TrainingEnv
    return type("ConfiguredEnv", (base,), {"recipe": recipe, "__module__": __name__})


def learnable_action_space(design: PolicyDesign) -> gymnasium.Space[Any]:
    parts = iter(design.actions)

    def tidy(space: Space) -> Space:
        if not isinstance(space, Leaf):
            return spaces.Composite(
                space.kind, tuple((key, tidy(child)) for key, child in space.children)
            )
        part: ActionPart = next(parts)
        if not part.is_choice:
            return Leaf("box", "float32", *part.bounds)
        high = np.reshape(space.counts, () if space.kind == "discrete" else -1) - 1
        kind = "discrete" if space.kind == "discrete" else "multi_discrete"
        return Leaf(kind, "int64", np.zeros_like(high), np.asarray(high))

    return to_gymnasium(tidy(design.encoding.agent.action))


class TrainingEnv(gymnasium.Env[Any, Any]):
    recipe: ClassVar[EnvRecipe]

    def __init__(self, context: Any = None) -> None:
        self.checked = CheckedEnv(self.recipe, context)
        self.observation_space = self.recipe.agents[SOLO].encoding.space
        self.action_space = learnable_action_space(self.recipe.agents[SOLO])
        self._is_built = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.checked.start(seed)
        return observation, Info(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        interruption.safe_point()
        env_action = self.checked.env_action(SOLO, action)
        observation, reward, terminated, truncated, info = self.checked.play(env_action)
        return observation, reward, terminated, truncated, Info(info)

    def close(self) -> None:
        self.checked.close()

    def __getattr__(self, name: str) -> Any:
        return _users_attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _set_attribute(self, name, value)


class TrainingMultiAgentEnv(MultiAgentEnv):
    recipe: ClassVar[EnvRecipe]

    def __init__(self, context: Any = None) -> None:
        self.checked = CheckedEnv(self.recipe, context)
        self.agents = self.possible_agents = list(self.recipe.agents)
        self.observation_spaces = {
            agent: design.encoding.space for agent, design in self.recipe.agents.items()
        }
        self.action_spaces = {
            agent: learnable_action_space(design) for agent, design in self.recipe.agents.items()
        }
        super().__init__()
        self._latest: dict[Any, Any] = {}
        """The observation of each agent whose episode goes on."""
        self._is_built = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        step = self.checked.reset(seed)
        self._latest = dict(step.observations)
        return step.observations, _infos_of(step)

    def step(self, action_dict: Any) -> tuple[Any, Any, Any, Any, Any]:
        step = self.checked.step(action_dict)
        self._latest |= step.observations
        for agent in [agent for agent in self._latest if step.has_ended(agent)]:
            observation = self._latest.pop(agent)
            # RLlib needs one to go on from, even if it is not this agent's turn.
            if step.truncated.get(agent) or step.truncated.get(ALL):
                step.observations.setdefault(agent, observation)
        return step.observations, step.rewards, step.terminated, step.truncated, _infos_of(step)

    def close(self) -> None:
        self.checked.close()

    def __getattr__(self, name: str) -> Any:
        return _users_attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _set_attribute(self, name, value)


def _infos_of(step: Step) -> dict[Any, Info]:
    """RLlib would take any other key for an agent."""
    return {
        agent: Info(info)
        for agent, info in step.infos.items()
        if isinstance(info, dict) and agent in (*step.observations, *step.rewards, "__common__")
    }


def _set_attribute(env: Any, name: str, value: Any) -> None:
    """What a callback sets, as with `set_attr`, must reach the user's env."""
    if "_is_built" not in vars(env) or name in vars(env) or hasattr(type(env), name):
        object.__setattr__(env, name, value)
        return
    layers = list(env.checked.adapter.layers())
    # Old gym's wrappers seem to have every attribute of what they wrap, so the innermost owner is
    # the true one.
    setattr(
        next((layer for layer in reversed(layers) if hasattr(layer, name)), layers[-1]), name, value
    )


def _users_attribute(env: Any, name: str) -> Any:
    """Callbacks reach for attributes and methods of the user's env through ours."""
    if not name.startswith("__") and "checked" in vars(env):
        for layer in env.checked.adapter.layers():
            if hasattr(layer, name):
                return getattr(layer, name)
    raise AttributeError(f"The env has no attribute '{name}'.")
