"""The user's env in training: checked, encoded, with its own random stream, video and signs of
life.
"""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ray import cloudpickle
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.envs import luck
from sagemaker_rl.envs.adapter import SOLO, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_reward, read_rewards
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.multi_agent import adapter_for
from sagemaker_rl.envs.subprocesses import EnvProcesses
from sagemaker_rl.envs.video import VideoRecorder
from sagemaker_rl.errors import NotFiniteFault, TrainingFault, UserError
from sagemaker_rl.job import diagnosis, pickling
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.spaces import Array, Leaf

RECENT_OBSERVATIONS = 200
_RECENT_BYTES = 4 * 2**20
_VIDEO_EVERY_EPISODES = 1000

# Each process that sends an env to Ray's workers imports this module first.
pickling.correct(cloudpickle)


@dataclass(frozen=True)
class EnvRecipe:
    creator: EnvCreator
    agents: Mapping[Any, PolicyDesign]
    """Those that the env lists, or that were met before training."""
    policies: Mapping[str, PolicyDesign]
    policy_mapping: Callable[..., str] | None
    agents_at_once: Mapping[str, int]
    horizon: int | None
    no_done_at_end: bool
    video_dir: Path | None
    vector_mode: str | None = None
    """If it is set, the env is one vector of all the runner's `copies`."""
    copies: int = 1
    may_advise_async: bool = False
    evaluation_seed: int | None = None
    normalises_rewards: bool = False
    """For RLlib's own path, whose learners cannot."""
    local_index: int = 0
    """The `worker_index` in the trainer's process. It is not 0 if another env is there."""
    workers_before: int = 0
    """Added to the `worker_index` in a remote runner."""
    for_one_copy: str = ""
    """The settings to change so that the job holds one copy at a time. Empty if it does."""

    def make_adapter(self, context: EnvContext) -> EnvAdapter:
        if self.vector_mode == "vector_entry_point":
            return replace(self.creator, make=self._from_entry_point).make_adapter(context)
        if self.vector_mode != "async":
            return self.creator.make_adapter(context, self.horizon)
        contexts = [context.copy_with_overrides(vector_index=index) for index in range(self.copies)]
        agent = next(iter(self.agents.values())).encoding.agent
        processes = EnvProcesses(self.creator, contexts, agent, self.horizon)
        heartbeat.env_stack = processes.stuck_stack
        processes.make_envs()
        return adapter_for(processes)

    def _from_entry_point(self, context: EnvContext) -> Any:
        return gymnasium.make_vec(self.creator.name, self.copies, "vector_entry_point", **context)


class CheckedEnv:
    """What the single-agent and the multi-agent env share."""

    def __init__(self, recipe: EnvRecipe, context: Any) -> None:
        context = context if isinstance(context, EnvContext) else EnvContext(context or {}, 0)
        # RLlib hands the same context to each env of a runner, with `vector_index` always 0.
        vector_index = next(vars(context).setdefault("vector_indices", itertools.count()))
        self.recipe = recipe
        self._worker_index = context.worker_index or 0
        self._vector_index = vector_index
        self.evaluation_seeds: np.random.Generator | None = None
        # The same episodes need the same global draws, whatever training and other copies draw.
        draws_globally = recipe.creator.custom or recipe.creator.preparation.wrappers
        is_apart = draws_globally and recipe.evaluation_seed is not None
        self._luck = luck.Luck() if is_apart else luck.PROCESS
        if is_apart:
            beyond_jobs = 2**31 + (recipe.evaluation_seed or 0)
            self._luck.seed(luck.own_seed(beyond_jobs, self._worker_index, vector_index))
        self.adapter = self._make_adapter(context)
        self._designs = dict(recipe.agents)
        self._first_agents = {id(own): agent for agent, own in reversed(self._designs.items())}
        self.recent: dict[Any, collections.deque[list[Array]]] = {}
        for agent, design in recipe.agents.items():
            size = sum(leaf.size * leaf.graph_dtype.itemsize for leaf in design.encoding.leaves)
            self.recent[agent] = collections.deque(
                maxlen=max(4, min(RECENT_OBSERVATIONS, _RECENT_BYTES // size))
            )
        films = recipe.video_dir is not None and vector_index == 0 and self._worker_index <= 1
        self._video = VideoRecorder(self.adapter) if films else None
        self._episodes = 0
        self._return = 0.0
        self.finished: list[tuple[float, int]] = []
        """The return and length of each episode that has not been reported yet."""
        # By agent, for old-style callbacks.
        self.last_actions: dict[Any, Any] = {}
        self.last_rewards: dict[Any, float] = {}
        self.last_infos: dict[Any, Any] = {}
        self.unclaimed_rewards: dict[Any, float] | None = None
        """What each agent has earned since it was last asked, if anyone asks."""

    def _make_adapter(self, context: EnvContext) -> EnvAdapter:
        recipe = self.recipe
        shift = recipe.workers_before if self._worker_index else recipe.local_index
        index = self._worker_index + shift
        own = EnvContext(
            context, index, self._vector_index, False, (context.num_workers or 0) + shift
        )
        try:
            adapter: EnvAdapter = self.watched(lambda: recipe.make_adapter(own))
        except Exception as error:
            if isinstance(error, UserError) or not recipe.for_one_copy:
                raise
            # Where it has just been made in this very process, a restart would not help.
            is_second = self._vector_index or (recipe.local_index and not self._worker_index)
            headline, _, stack = diagnosis.report(error).partition("\n\n")
            raise (UserError if is_second else TrainingFault)(
                f"{headline}\nThe job holds several copies of the env at once. If there can be "
                f"only one, set {recipe.for_one_copy}. Or let each copy choose its port or files "
                f"by its config's `worker_index` and `vector_index`.\n\n{stack}".strip()
            ) from None
        return adapter

    def reset(self, seed: int | None) -> Step:
        seed = self.first_seed(seed) if self._episodes == 0 else None  # RLlib repeats it later.
        if self.evaluation_seeds:
            seed = int(self.evaluation_seeds.integers(2**31))
            if self._luck is not luck.PROCESS:
                self._luck.seed(seed)
        step = self.watched(lambda: self.adapter.reset(seed))
        heartbeat.beat.other_work += 1
        if self._video and self.recipe.video_dir:
            self._video.finish()
            if _is_filmed(self._episodes):
                name = f"{time.strftime('%Y%m%d-%H%M%S')}-episode-{self._episodes:06d}.mp4"
                self._video.start(self.recipe.video_dir / name)
        self._episodes = self._episodes + 1
        self._return = 0.0
        self.last_actions = {}
        self.last_rewards = {}
        self.last_infos = {}
        if self.unclaimed_rewards:
            self.unclaimed_rewards.clear()
        self._designs = dict(self.recipe.agents)
        return self._encoded(step)

    def begin_evaluation(self) -> None:
        """With `evaluation_seed`, the episodes that follow have the same seeds as last time."""
        if (seed := self.recipe.evaluation_seed) is not None:
            stream = [seed, self._worker_index, self._vector_index]
            self.evaluation_seeds = np.random.default_rng(stream)

    def first_seed(self, seed: int | None) -> int | None:
        """RLlib's seeds collide: worker 1's second env gets the same as worker 2's first."""
        # A vector env may be a copy of one instance, with the state of its generator.
        if seed is None and self.recipe.vector_mode != "native":
            return None
        return luck.own_seed(seed, self._worker_index, self._vector_index)

    def start(self, seed: int | None) -> tuple[Any, Any]:
        """`reset` for the only agent."""
        step = self.reset(seed)
        return step.observations[SOLO], step.infos[SOLO]

    def step(self, actions: Mapping[Any, Any]) -> Step:
        """Takes actions that RLlib has rescaled."""
        interruption.safe_point()
        env_actions = {agent: self.env_action(agent, action) for agent, action in actions.items()}
        return self.step_with(env_actions)

    def step_with(self, env_actions: Mapping[Any, Any]) -> Step:
        step = self.watched(lambda: self.adapter.step(env_actions))
        if self.recipe.no_done_at_end:
            step.truncate_instead()
        step.rewards = self.last_rewards = read_rewards(self.adapter, step)
        self._count(sum(step.rewards.values()), step.has_ended())
        self.last_actions |= env_actions
        self.last_infos |= step.infos
        return self._encoded(step)

    def play(self, env_action: Any) -> tuple[Any, float, bool, bool, Any]:
        """`step` for the only agent. It runs for every step of most jobs, so it makes few calls."""
        adapter = self.adapter
        encoding = self.recipe.agents[SOLO].encoding
        self._luck.resume()
        heartbeat.env_call_started = time.monotonic()
        try:
            observation, reward, terminated, truncated, info = adapter.play(env_action)
        finally:
            heartbeat.env_call_started = None
        if terminated and self.recipe.no_done_at_end:
            terminated = False
            truncated = True
        reward = self.last_rewards[SOLO] = read_reward(adapter, SOLO, reward)
        self._count(reward, terminated or truncated)
        self.last_actions[SOLO] = env_action
        self.last_infos[SOLO] = info
        parts = read_observation(adapter, SOLO, encoding.agent.observation, observation)
        self.recent[SOLO].append(parts)
        return encoding.encode(parts), reward, terminated, truncated, info

    def close(self) -> None:
        if self._video:
            self._video.finish()
        self.adapter.close()

    def watched(self, call: Callable[[], Any]) -> Any:
        self._luck.resume()
        heartbeat.env_call_started = time.monotonic()
        try:
            return call()
        finally:
            heartbeat.env_call_started = None

    def design_of(self, agent: Any) -> PolicyDesign:
        """An agent that comes under a new id has the spaces of its policy."""
        if agent not in self._designs:
            policies = self.recipe.policies
            design = next(iter(policies.values()))
            if len(policies) > 1 and (mapping := self.recipe.policy_mapping):
                design = policies.get(mapping(agent, MultiAgentEpisode()), design)
            self._designs[agent] = design
        return self._designs[agent]

    def _encoded(self, step: Step) -> Step:
        for agent, observation in step.observations.items():
            design = self.design_of(agent)
            encoding = design.encoding
            parts = read_observation(self.adapter, agent, encoding.agent.observation, observation)
            # An agent with a new id adds to those of one that we know, of the same policy.
            known = agent if agent in self.recent else self._first_agents.get(id(design))
            if known is not None:
                self.recent[known].append(parts)
            step.observations[agent] = encoding.encode(parts)
        return step

    def _count(self, reward: float, has_ended: bool) -> None:
        beat = heartbeat.beat
        steps = self.adapter.episode_steps
        beat.env_steps += 1
        if steps > beat.longest_episode:
            beat.longest_episode = steps
        self._return += reward
        if (unclaimed := self.unclaimed_rewards) is not None:
            for agent, own in self.last_rewards.items():
                unclaimed[agent] = unclaimed.get(agent, 0.0) + own
        if self._video:
            self._video.capture()
        if has_ended:
            self.finished.append((self._return, steps))
            if self._video:
                self._video.finish()

    def env_action(self, agent: Any, action: Any) -> Any:
        """Takes one that RLlib has rescaled."""
        design = self.design_of(agent)
        space = design.encoding.agent.action
        parts = []
        for part, (leaf, flat, name) in zip(
            design.actions, spaces.split(space, action, "action"), strict=True
        ):
            if not part.is_choice:
                self._check_finite(flat, name)
            parts.append(leaf.to_python(part.to_env(flat)))
        return spaces.join(space, parts)

    def env_actions(self, agent: Any, batch: Array) -> list[Any]:
        """Takes the network's own actions, a row for each lane that is like this agent."""
        design = self.design_of(agent)
        by_leaf = []
        for part, column in zip(design.actions, self.action_columns(agent, batch), strict=True):
            is_number = part.leaf.kind == "discrete"
            by_leaf.append(column.tolist() if is_number else list(map(part.leaf.to_python, column)))
        space = design.encoding.agent.action
        if isinstance(space, Leaf):
            return by_leaf[0]
        return [spaces.join(space, list(values)) for values in zip(*by_leaf, strict=True)]

    def action_columns(self, agent: Any, batch: Array) -> list[Array]:
        """The same as an array for each leaf of the action space."""
        parts = self.design_of(agent).actions
        columns = [batch]
        if len(parts) > 1:
            columns = np.split(batch, np.cumsum([part.leaf.size for part in parts[:-1]]), axis=1)
        return [self._in_env_units(part, own) for part, own in zip(parts, columns, strict=True)]

    def _in_env_units(self, part: ActionPart, batch: Array) -> Array:
        if part.is_choice:
            batch = batch.astype(np.int64, copy=False)
        else:
            self._check_finite(batch, "action")
        if part.leaf.kind == "discrete":
            return batch.ravel() + int(part.leaf.low)
        return part.to_env(part.rescale(batch), (len(batch),))

    def _check_finite(self, action: Any, name: str) -> None:
        if not np.isfinite(action).all():
            raise NotFiniteFault(
                f"The policy chose NaN or infinity as its {name} for step "
                f"{self.adapter.episode_steps + 1} of an episode. Lower `lr`, or set `grad_clip` "
                "or `observation_filter`."
            )


def _is_filmed(episode: int) -> bool:
    """Episodes 0, 1, 8, 27 and so on, then every thousandth."""
    if episode >= _VIDEO_EVERY_EPISODES:
        return episode % _VIDEO_EVERY_EPISODES == 0
    return bool(round(episode ** (1 / 3)) ** 3 == episode)
