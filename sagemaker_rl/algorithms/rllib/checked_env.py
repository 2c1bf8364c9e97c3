"""The user's env in training: checked, encoded, with its own random stream, video and signs of
life.
"""

from __future__ import annotations

import collections
import itertools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.envs.adapter import SOLO, Step
from sagemaker_rl.envs.checks import read_observation, read_observations, read_reward, read_rewards
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.multi_agent import make_adapter
from sagemaker_rl.envs.video import VideoRecorder
from sagemaker_rl.errors import NotFiniteFault
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array

RECENT_OBSERVATIONS = 200
_RECENT_BYTES = 4 * 2**20
_VIDEO_EVERY_EPISODES = 1000


@dataclass(frozen=True)
class EnvRecipe:
    creator: EnvCreator
    agents: Mapping[Any, PolicyDesign]
    horizon: int | None
    no_done_at_end: bool
    video_dir: Path | None


class CheckedEnv:
    """What the single-agent and the multi-agent env share."""

    def __init__(self, recipe: EnvRecipe, context: Any) -> None:
        context = context if isinstance(context, EnvContext) else EnvContext(context or {}, 0)
        # RLlib hands the same context to each env of a runner, with `vector_index` always 0.
        vector_index = next(vars(context).setdefault("vector_indices", itertools.count()))
        own = EnvContext(
            context, context.worker_index or 0, vector_index, False, context.num_workers
        )
        self.recipe = recipe
        self._worker_index = own.worker_index
        self.adapter = self._watched(lambda: make_adapter(recipe.creator.make, own, recipe.horizon))
        self._spaces = {agent: design.encoding.agent for agent, design in recipe.agents.items()}
        self.recent: dict[Any, collections.deque[list[Array]]] = {}
        for agent, design in recipe.agents.items():
            size = sum(leaf.size * leaf.graph_dtype.itemsize for leaf in design.encoding.leaves)
            self.recent[agent] = collections.deque(
                maxlen=max(4, min(RECENT_OBSERVATIONS, _RECENT_BYTES // size))
            )
        films = recipe.video_dir is not None and vector_index == 0 and own.worker_index <= 1
        self._video = VideoRecorder(self.adapter) if films else None
        self._episodes = 0
        self._return = 0.0
        self.finished: list[tuple[float, int]] = []
        """The return and length of each episode that has not been reported yet."""
        # By agent, for old-style callbacks.
        self.last_actions: dict[Any, Any] = {}
        self.last_rewards: dict[Any, float] = {}
        self.last_infos: dict[Any, Any] = {}

    def reset(self, seed: int | None) -> Step:
        # RLlib's seeds collide (worker 1's second env is worker 2's first), and it repeats them at
        # later resets.
        if seed is not None and self._episodes == 0:
            seed = int(np.random.SeedSequence([seed, self._worker_index]).generate_state(1)[0] >> 1)
        else:
            seed = None
        step = self._watched(lambda: self.adapter.reset(seed))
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
        return self._encoded(step)

    def start(self, seed: int | None) -> tuple[Any, Any]:
        """`reset` for the only agent."""
        step = self.reset(seed)
        return step.observations[SOLO], step.infos[SOLO]

    def step(self, actions: Mapping[Any, Any]) -> Step:
        interruption.safe_point()
        env_actions = {agent: self.env_action(agent, action) for agent, action in actions.items()}
        step = self._watched(lambda: self.adapter.step(env_actions))
        if self.recipe.no_done_at_end:
            step.truncated |= {agent: True for agent, ended in step.terminated.items() if ended}
            step.terminated = dict.fromkeys(step.terminated, False)
        step.rewards = self.last_rewards = read_rewards(self.adapter, step)
        self._count(sum(step.rewards.values()), step.has_ended())
        self.last_actions |= env_actions
        self.last_infos |= step.infos
        return self._encoded(step)

    def play(self, env_action: Any) -> tuple[Any, float, bool, bool, Any]:
        """`step` for the only agent. It runs for every step of most jobs, so it makes few calls."""
        adapter = self.adapter
        encoding = self.recipe.agents[SOLO].encoding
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

    def _watched(self, call: Callable[[], Any]) -> Any:
        heartbeat.env_call_started = time.monotonic()
        try:
            return call()
        finally:
            heartbeat.env_call_started = None

    def _encoded(self, step: Step) -> Step:
        for agent, parts in read_observations(self.adapter, step, self._spaces).items():
            self.recent[agent].append(parts)
            step.observations[agent] = self.recipe.agents[agent].encoding.encode(parts)
        return step

    def _count(self, reward: float, has_ended: bool) -> None:
        beat = heartbeat.beat
        steps = self.adapter.episode_steps
        beat.env_steps += 1
        if steps > beat.longest_episode:
            beat.longest_episode = steps
        self._return += reward
        if self._video:
            self._video.capture()
        if has_ended:
            self.finished.append((self._return, steps))
            if self._video:
                self._video.finish()

    def env_action(self, agent: Any, action: Any) -> Any:
        """Takes one that RLlib has rescaled."""
        space = self._spaces[agent].action
        parts = []
        for part, (leaf, flat, name) in zip(
            self.recipe.agents[agent].actions, spaces.split(space, action, "action"), strict=True
        ):
            if not part.is_choice:
                self._check_finite(flat, name)
            parts.append(leaf.to_python(part.to_env(flat)))
        return spaces.join(space, parts)

    def env_actions(self, batch: Array) -> list[Any]:
        """Takes the network's own actions, a row for each env like this one."""
        (part,) = self.recipe.agents[SOLO].actions
        if part.leaf.kind == "discrete":
            return list((batch + int(part.leaf.low)).tolist())
        if not part.is_choice:
            self._check_finite(batch, "action")
        return list(map(part.leaf.to_python, part.to_env(part.rescale(batch), (len(batch),))))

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
