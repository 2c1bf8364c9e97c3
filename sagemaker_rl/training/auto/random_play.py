"""Plays an env at random for a moment, to learn how long its episodes are and how often it pays."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import statistics
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.envs.checks import read_rewards
from sagemaker_rl.envs.goals import judges_goals
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.job.deadline import deadline
from sagemaker_rl.training.prepare.env_preparation import with_atari_defaults
from sagemaker_rl.training.prepare.env_probe import EnvProbe, probe_env
from sagemaker_rl.training.prepare.env_sample import random_actions, spaces_of

ENDLESS_AFTER_STEPS = 120_000
"""More than a year in steps of five minutes. A fast env gets five times as many, for minutes."""
_MOST_STEPS = 10_000
_STEPS_AT_ONCE = 100
_ENOUGH_STEPS = 2000
_ENOUGH_EPISODES = 3
_MOST_S = 10.0
_MOST_S_FOR_AN_END = 30.0
_LEAST_EPISODES_TO_CORRELATE = 3
_RIVALRY = -0.3
"""Rewards that correlate below it, by more than chance explains, are those of rivals."""


@dataclass(frozen=True)
class RandomPlay:
    probe: EnvProbe
    steps: int
    episode_lengths: list[int]
    paying_steps: int
    """Those with a reward that is not 0."""
    judges_goals: bool
    returns: list[dict[Any, float]]
    """Of each episode, by agent."""
    step_limit: int | None
    """Where the env says that it ends every episode."""
    has_one_copy: bool = False
    """Whether the env can be made only once at a time."""

    @property
    def agents(self) -> list[AgentSpaces]:
        return list(self.probe.agents.values())

    @property
    def is_endless(self) -> bool:
        """A slow env may have been given up before that could be told."""
        return not self.episode_lengths and self.steps >= ENDLESS_AFTER_STEPS

    @property
    def episode_length(self) -> float:
        return statistics.fmean(self.episode_lengths or [self.steps])

    @property
    def has_fixed_length(self) -> bool:
        return len(set(self.episode_lengths)) == 1

    @property
    def is_sparse(self) -> bool:
        return self.paying_steps < 0.2 * self.steps

    @property
    def is_one_team(self) -> bool:
        """Whether all agents were seen to earn alike, so that their sum is what each one wants."""
        earn_alike = all(np.ptp(list(own.values()) or [0]) == 0 for own in self.returns)
        return not self.probe.is_multi_agent or (earn_alike and self.paying_steps > 0)

    @property
    def rivals(self) -> list[tuple[Any, Any]]:
        """The pairs of agents of which one does well when the other does badly."""
        count = len(self.returns)
        if count < _LEAST_EPISODES_TO_CORRELATE:
            return []
        agents = list(self.probe.agents)
        table = np.array([[own.get(agent, 0.0) for own in self.returns] for agent in agents])
        # Among many rivals no two stand out, so each is also set against all the others.
        rests = np.sum(table, axis=0) - table
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.nan_to_num(np.corrcoef(table, rests))
        limit = min(_RIVALRY, max(-4 / count**0.5, -0.999))
        return [
            (agents[one], agents[other])
            for one, other in itertools.combinations(range(len(agents)), 2)
            if correlations[one, other] < 0
            and min(correlations[one, other], correlations[one, len(agents) + one]) < limit
        ]


def play_at_random(plan: Plan) -> RandomPlay:
    plan = with_atari_defaults(plan, None)
    probe = probe_env(plan, num_workers=0)
    context = EnvContext(plan.config.get("env_config", {}), 0)
    with deadline("Making the env", plan.launcher.startup_timeout_s):
        adapter = probe.creator.make_adapter(context, plan.option("horizon"))
    with contextlib.closing(adapter):
        play = _play(plan, probe, adapter)
        fails_beside_it = probe.creator.custom and not _can_make_another(plan, probe)
    return replace(play, has_one_copy=fails_beside_it and _can_make_another(plan, probe))


def _can_make_another(plan: Plan, probe: EnvProbe) -> bool:
    context = EnvContext(plan.config.get("env_config", {}), 1, num_workers=1)
    with contextlib.suppress(Exception), deadline("A copy", plan.launcher.startup_timeout_s):
        probe.creator.make_adapter(context).close()
        return True
    return False


def _play(plan: Plan, probe: EnvProbe, adapter: EnvAdapter) -> RandomPlay:
    random = np.random.default_rng(0)
    source = probe.creator.preparation.mask_source
    legal = functools.cache(lambda agent: LegalActions(spaces_of(agent, adapter, plan, source)))
    timeout_s = plan.launcher.stall_timeout_s
    lengths: list[int] = []
    returns: list[dict[Any, float]] = []
    earned: dict[Any, float] = collections.defaultdict(float)
    paying_steps = 0
    with deadline("The env's first reset", plan.launcher.startup_timeout_s):
        step = adapter.reset(0)
    began = time.monotonic()
    steps = 0
    while not _has_seen_enough(steps, len(lengths), time.monotonic() - began):
        # An env that has come this far is fast, and the deadline would take most of the time.
        with deadline("Training stalled: a step of the env", timeout_s):
            for _ in range(1 if steps < _MOST_STEPS else _STEPS_AT_ONCE):
                step = adapter.step(random_actions(adapter, step, legal, random))
                steps += 1
                rewards = read_rewards(adapter, step)
                paying_steps += any(rewards.values())
                for agent, reward in rewards.items():
                    earned[agent] += reward
                if step.has_ended():
                    lengths.append(adapter.episode_steps)
                    returns.append(dict(earned))
                    earned.clear()
                    step = adapter.reset()
    limit = getattr(getattr(adapter.env, "spec", None), "max_episode_steps", None)
    return RandomPlay(probe, steps, lengths, paying_steps, judges_goals(adapter), returns, limit)


def _has_seen_enough(steps: int, episodes: int, seconds: float) -> bool:
    if episodes:
        has_enough = steps >= _ENOUGH_STEPS and episodes >= _ENOUGH_EPISODES
        return has_enough or steps >= _MOST_STEPS or seconds > _MOST_S
    # A long episode must not be taken for an endless one, so we wait for its end if that is quick.
    share = min(1, steps / ENDLESS_AFTER_STEPS)
    return seconds > max(_MOST_S, share * _MOST_S_FOR_AN_END) or steps >= 5 * ENDLESS_AFTER_STEPS
