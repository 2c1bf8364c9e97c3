"""Plays lanes of any kind, with one call of each policy's network for each step."""

from __future__ import annotations

import collections
from collections.abc import Callable
from dataclasses import replace

from sagemaker_rl.algorithms.engine.actors import Actor, ScriptedActor
from sagemaker_rl.algorithms.rllib.observation_filter import ObservationFilter
from sagemaker_rl.cluster import interruption
from sagemaker_rl.experience.batch import Batch, Experience
from sagemaker_rl.experience.lanes.interface import Acted, Lanes, Waiting
from sagemaker_rl.experience.lanes.tape import Tape


class Collector:
    def __init__(
        self,
        lanes: Lanes,
        actor_of: Callable[[str], Actor | ScriptedActor],
        statistics: ObservationFilter | None,
        counts_agent_steps: bool,
        keeps_unfiltered: bool,
    ) -> None:
        """With `keeps_unfiltered`, only acting uses the filter, and batches are as the env gave."""
        self.lanes = lanes
        self._actor_of = actor_of
        self._filter = statistics
        self._counts_agent_steps = counts_agent_steps
        self._keeps_unfiltered = keeps_unfiltered
        self._tapes: dict[str, Tape] = collections.defaultdict(Tape)

    def collect(self, length: int | None, steps_before: int, runners: int) -> Batch:
        """`length` steps of each env, or with None one whole episode of each.

        `steps_before` is how many steps the whole job has taken, on `runners` runners like this.
        """
        env_steps = 0
        counted = 0
        while length is None or counted < length * self.lanes.env_count:
            interruption.safe_point()
            playing = self.lanes.start_episodes(restart=length is not None or not env_steps)
            if not playing:
                break
            steps = steps_before + env_steps * runners
            acted = {}
            for policy, waiting in self.lanes.waiting().items():
                acted[policy] = self._act(policy, waiting, steps)
                if self._counts_agent_steps:
                    counted += len(waiting.lanes)
            for policy, outcome in self.lanes.step(acted).items():
                self._tapes[policy].add_outcome(outcome)
            env_steps += playing
            if not self._counts_agent_steps:
                counted = env_steps
        by_policy = {}
        for policy, tape in self._tapes.items():
            if experience := tape.cut():
                by_policy[policy] = self.lanes.after_cut(
                    self._with_filtered_ends(policy, experience)
                )
        return Batch(by_policy, env_steps)

    def _act(self, policy: str, waiting: Waiting, steps: int) -> Acted:
        actor = self._actor_of(policy)
        observations = waiting.observations
        if self._filter and self._filter.covers(policy):
            self._filter.add(observations, policy)
            observations = self._filter.normalised(observations, policy)
        if len(waiting.starting):
            actor.begin_episodes(waiting.starting)
        states = actor.states_of(waiting.lanes)
        acted = actor.act(observations, steps, waiting.lanes, states)
        kept = waiting.observations if self._keeps_unfiltered else observations
        self._tapes[policy].add_actions(waiting.lanes, kept, states, acted)
        return acted

    def _with_filtered_ends(self, policy: str, experience: Experience) -> Experience:
        if not (self._filter and self._filter.covers(policy)):
            return experience
        last = experience.last_observations
        # The observation at a cut is counted when it is acted on.
        self._filter.add(last[experience.terminated | experience.truncated], policy)
        if self._keeps_unfiltered:
            return experience
        return replace(experience, last_observations=self._filter.normalised(last, policy))
