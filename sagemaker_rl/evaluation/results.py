"""Sums episodes up, and compares them with a baseline's."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sagemaker_rl.evaluation import infos
from sagemaker_rl.evaluation.episodes import Episode
from sagemaker_rl.job.intervals import interval_of_mean

InfoSummary = Mapping[str, Mapping[str, float] | None]


@dataclass(frozen=True)
class Comparison:
    """A baseline's episodes, each paired with the model's of the same seed."""

    name: str
    rewards: list[float]
    differences: list[float]
    """The model's reward less the baseline's. Scripted opponents count in neither."""
    info: InfoSummary = field(default_factory=dict)
    distinct: int | None = None
    """How many of the pairs differ from each other."""

    @classmethod
    def of(cls, name: str, models: Sequence[Episode], baselines: Sequence[Episode]) -> Comparison:
        pairs = zip(models, baselines, strict=True)
        return cls(
            name,
            [episode.own_reward for episode in baselines],
            [model.own_reward - baseline.own_reward for model, baseline in pairs],
            infos.summary([episode.infos for episode in baselines]),
            count_distinct(models, baselines),
        )

    @property
    def interval(self) -> list[float] | None:
        return interval_of_mean(self.differences, self.distinct)

    @property
    def is_beaten(self) -> bool:
        return self.interval is not None and self.interval[0] > 0

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "mean_reward": statistics.fmean(self.rewards),
            "difference": statistics.fmean(self.differences),
            "difference_ci95": self.interval,
            "distinct_episodes": self.distinct,
            "rewards": self.rewards,
            **({"info": self.info} if self.info else {}),
        }

    def sentence(self) -> str:
        difference = statistics.fmean(self.differences)
        baseline = f"the baseline {self.name}"
        figures = (
            f"It earns {_short(abs(difference))} {'less' if difference < 0 else 'more'} an episode "
            f"than the baseline's {_short(statistics.fmean(self.rewards))}"
        )
        interval = self.interval
        count = len(self.rewards)
        if interval is None and count > 1:
            return (
                f"These {count:,} episodes are all the same one, which cannot tell the model from "
                f"{baseline}. {figures}. For a proof, let `reset` draw its start or its data."
            )
        if interval is None:
            return f"One episode cannot tell the model from {baseline}. {figures}."
        if interval[0] > 0:
            verdict = f"The model beats {baseline}."
        elif interval[1] < 0:
            verdict = f"The model is worse than {baseline}."
        else:
            verdict = f"These {count:,} episodes cannot tell the model from {baseline}."
        span = _span(interval) + _of_distinct(self.distinct, count)
        sentence = f"{verdict} {figures}. The difference has a 95% interval of {span}."
        if interval[0] <= 0 <= interval[1] and 2 * (self.distinct or count) < count:
            sentence += " If the env has no others, compare the means, as `required_reward` does."
        return sentence


@dataclass
class Evaluation:
    """In a multi-agent env, an episode's reward is the sum over its agents."""

    seed: int
    rewards: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    policy_rewards: dict[str, list[float]] = field(default_factory=dict)
    info: InfoSummary = field(default_factory=dict)
    baseline: Comparison | None = None
    is_interrupted: bool = False
    distinct: int | None = None
    """How many of the episodes differ from each other."""

    def to_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "episodes": len(self.rewards),
            "mean_reward": statistics.fmean(self.rewards),
            "mean_reward_ci95": interval_of_mean(self.rewards, self.distinct),
            "distinct_episodes": self.distinct,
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
        if self.info:
            summary["info"] = self.info
        if self.baseline:
            summary["baseline"] = self.baseline.to_json()
        if self.is_interrupted:
            summary["interrupted"] = True
        return summary

    def summary_lines(self) -> list[str]:
        summary = self.to_json()
        lines = []
        if self.is_interrupted:
            lines.append(f"Interrupted. These figures are of {len(self.rewards):,} episode(s).")
        for name in ("mean", "max", "min"):
            reward = summary[f"{name}_reward"]
            lines.append(f"{name.title()} Reward: {_rounded(reward)}")
        for policy, mean in summary.get("policy_mean_rewards", {}).items():
            lines.append(f"Policy {policy}: {_rounded(mean)} an episode")
        if interval := summary["mean_reward_ci95"]:
            span = _span(interval) + _of_distinct(self.distinct, len(self.rewards))
            lines.append(f"The mean has a 95% interval of {span}.")
        elif len(self.rewards) > 1:
            lines.append("The episodes are all the same one, so the mean has no interval.")
        lines += _info_lines("Info", self.info)
        if self.baseline:
            lines += _info_lines("The baseline's info", self.baseline.info)
            lines.append(self.baseline.sentence())
        return lines


def evaluation_of(
    seed: int, episodes: Sequence[Episode], baseline: Comparison | None
) -> Evaluation:
    return Evaluation(
        seed,
        [episode.reward for episode in episodes],
        [episode.length for episode in episodes],
        {
            policy: [episode.policy_rewards[policy] for episode in episodes]
            for policy in episodes[0].policy_rewards
        },
        infos.summary([episode.infos for episode in episodes]),
        baseline,
        distinct=count_distinct(episodes),
    )


def count_distinct(*series: Sequence[Episode]) -> int:
    """Seeds count as one if each player met the same observations and rewards with both."""
    count = len({tuple(own.digest for own in same_seed) for same_seed in zip(*series, strict=True)})
    # A single step whose observation does not settle its reward is a fresh draw, and no history.
    episodes = series[0]
    has_luck = count > len({own.start_digest for own in episodes})
    return len(episodes) if has_luck and all(own.length == 1 for own in episodes) else count


def episode_line(reward: float, steps: int) -> str:
    return f"Episode reward: {_rounded(reward)}. Episode steps: {steps}"


def _info_lines(title: str, info: InfoSummary) -> list[str]:
    return [
        f"{title} {key}, on average: {_short(own['sum'])} summed over an episode, "
        f"{_short(own['mean'])} in a step that has it, and {_short(own['last'])} at the end."
        for key, own in info.items()
        if own
    ]


def _of_distinct(distinct: int | None, count: int) -> str:
    return "" if distinct in (None, count) else f", from the {distinct:,} episodes that differ"


def _span(interval: Sequence[float]) -> str:
    return " to ".join(map(_short, interval))


def _short(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def _rounded(number: float) -> float:
    return float(f"{number:.9g}")
