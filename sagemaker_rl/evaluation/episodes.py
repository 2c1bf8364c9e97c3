"""Plays episodes, and sums them up."""

from __future__ import annotations

import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import SOLO, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_rewards
from sagemaker_rl.envs.video import VideoRecorder
from sagemaker_rl.evaluation.exploring_policy import ExploringPolicy
from sagemaker_rl.evaluation.lineup import Lineup, Player
from sagemaker_rl.experience.logged.recording import Recorder


@dataclass
class Evaluation:
    """In a multi-agent env, an episode's reward is the sum over its agents."""

    seed: int
    rewards: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    policy_rewards: dict[str, list[float]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        summary = {
            "episodes": len(self.rewards),
            "mean_reward": statistics.fmean(self.rewards),
            "std_reward": statistics.pstdev(self.rewards),
            "min_reward": min(self.rewards),
            "max_reward": max(self.rewards),
            "rewards": self.rewards,
            "lengths": self.lengths,
            "seed": self.seed,
        }
        means = {
            policy: statistics.fmean(rewards) for policy, rewards in self.policy_rewards.items()
        }
        if len(means) > 1:
            summary["policy_mean_rewards"] = means
        return summary

    def summary_lines(self) -> list[str]:
        summary = self.to_json()
        lines = []
        for name in ("mean", "max", "min"):
            reward = summary[f"{name}_reward"]
            lines.append(f"{name.title()} Reward: {_rounded(reward)}")
        for policy, mean in summary.get("policy_mean_rewards", {}).items():
            lines.append(f"Policy {policy}: {_rounded(mean)} an episode")
        return lines


def episode_line(reward: float, steps: int) -> str:
    return f"Episode reward: {_rounded(reward)}. Episode steps: {steps}"


def _rounded(number: float) -> float:
    return float(f"{number:.9g}")


def play(
    lineup: Lineup,
    adapter: EnvAdapter,
    episodes: int,
    seed: int,
    video_dir: Path | None,
    on_episode: Callable[[float, int], None] | None,
    recorder: Recorder | None,
) -> Evaluation:
    evaluation = Evaluation(seed, policy_rewards={policy: [] for policy in lineup.policies})
    video = VideoRecorder(adapter) if video_dir else None
    first_video = _first_free_number(video_dir) if video_dir else 0
    for episode in range(episodes):
        episode_seed = int(np.random.SeedSequence([seed, episode]).generate_state(1)[0] >> 1)
        seed_globally(episode_seed)
        step = adapter.reset(episode_seed)
        if video and video_dir:
            video.start(video_dir / f"episode-{first_video + episode:03d}.mp4")
        players: dict[Any, Player] = {}
        generator = np.random.default_rng([seed, episode, 1])
        totals = dict.fromkeys(lineup.policies, 0.0)
        while not step.has_ended():
            for agent in step.agents_to_act:
                if agent not in players:
                    players[agent] = lineup.new_player(agent, generator)
            actions = {
                agent: players[agent].act(step.observations[agent]) for agent in step.agents_to_act
            }
            step = adapter.step(actions)
            for agent, reward in read_rewards(adapter, step).items():
                totals[lineup.policy_of(agent)] += reward
                if recorder and isinstance(player := players[agent], ExploringPolicy):
                    _record(recorder, adapter, player, actions[agent], reward, step)
            if video:
                video.capture()
        if video:
            video.finish()
        evaluation.rewards.append(sum(totals.values()))
        evaluation.lengths.append(adapter.episode_steps)
        for policy, total in totals.items():
            evaluation.policy_rewards[policy].append(total)
        if on_episode:
            on_episode(evaluation.rewards[-1], evaluation.lengths[-1])
    return evaluation


def _first_free_number(video_dir: Path) -> int:
    """Videos that are there already are kept."""
    numbers = (file.stem.removeprefix("episode-") for file in video_dir.glob("episode-*.mp4"))
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)


def seed_globally(seed: int) -> None:
    """Many envs draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _record(
    recorder: Recorder,
    adapter: EnvAdapter,
    player: ExploringPolicy,
    action: Any,
    reward: float,
    step: Step,
) -> None:
    next_observation = read_observation(
        adapter, SOLO, player.graph.entry.observation_space, step.observations[SOLO]
    )
    recorder.add(
        player.observation,
        action,
        reward,
        any(step.terminated.values()),
        any(step.truncated.values()),
        next_observation,
        player.log_probability,
        player.probabilities,
    )
