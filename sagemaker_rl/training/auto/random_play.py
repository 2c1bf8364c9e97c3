"""Plays an env at random for a moment, to learn how long its episodes are and how often it pays."""

from __future__ import annotations

import contextlib
import functools
import statistics
import time
from dataclasses import dataclass, replace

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

ENDLESS_AFTER_STEPS = 10_000
_ENOUGH_STEPS = 2000
_ENOUGH_EPISODES = 3
_MOST_S = 10.0


@dataclass(frozen=True)
class RandomPlay:
    probe: EnvProbe
    steps: int
    episode_lengths: list[int]
    paying_steps: int
    """Those with a reward that is not 0."""
    judges_goals: bool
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
    paying_steps = 0
    with deadline("The env's first reset", plan.launcher.startup_timeout_s):
        step = adapter.reset(0)
    ends_at = time.monotonic() + _MOST_S
    for steps in range(1, ENDLESS_AFTER_STEPS + 1):
        actions = random_actions(adapter, step, legal, random)
        with deadline("Training stalled: a step of the env", timeout_s):
            step = adapter.step(actions)
            paying_steps += any(read_rewards(adapter, step).values())
            if step.has_ended():
                lengths.append(adapter.episode_steps)
                step = adapter.reset()
        has_enough = steps >= _ENOUGH_STEPS and len(lengths) >= _ENOUGH_EPISODES
        if has_enough or time.monotonic() > ends_at:
            break
    return RandomPlay(probe, steps, lengths, paying_steps, judges_goals(adapter))
