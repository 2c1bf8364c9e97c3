"""Population based training (Jaderberg et al., 2017), in generations.

Tune's own scheduler swaps weights and settings while trials run. We do it between runs of Tune, so
that each change is checked first and a killed job resumes from the checkpoints alone.
"""

from __future__ import annotations

import contextlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ray.tune.search.sample import Categorical, Float, Integer

from sagemaker_rl.config.merge import choose
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import dotted
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints import setting_changes
from sagemaker_rl.training.checkpoints.starting_point import check_same_network
from sagemaker_rl.training.checkpoints.store import REPLAY_BUFFER, Checkpoint
from sagemaker_rl.training.prepare.trial_maker import TrialMaker
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.search.pbt_settings import SEED, PbtSettings
from sagemaker_rl.training.search.scheduling import refusal
from sagemaker_rl.training.search.spaces import Values, recorded_values, spaces_of


class Population:
    def __init__(self, sweep: Plan, settings: PbtSettings, maker: TrialMaker) -> None:
        self._sweep = sweep
        self._settings = settings
        self._maker = maker
        self._spaces = {**spaces_of(sweep), **settings.mutations}
        self._first_plans: dict[int, Plan] = {}
        self._values: dict[int, Values] = {}
        self._evolved_at = 0.0

    def first_specs(self, plans: dict[int, Plan]) -> list[TrialSpec]:
        """A trial that resumes has the values that it last had, and not those of its plan."""
        if len(plans) < 2:
            raise refusal(self._sweep, "needs several trials. Set `num_samples` to 4 or more.")
        self._first_plans = plans
        specs = []
        for index, plan in plans.items():
            values = {
                path: plan.get(*path) if path in plan.settings else plan.section(*path)
                for path in self._spaces
            }
            latest = self._maker.earlier.latest(index)
            evolved_at = latest.record.identity.evolved_at if latest else 0.0
            if latest and latest.record.identity.evolved:
                values |= recorded_values(self._sweep, self._spaces, latest.record.identity.evolved)
            self._values[index] = values
            self._evolved_at = max(self._evolved_at, evolved_at)
            specs.append(self._spec(index, values, evolved_at))
        for spec in specs:
            if keys := setting_changes.differing(specs[0].network, spec.network):
                raise refusal(
                    self._sweep,
                    f"copies weights between trials, whose networks differ in {keys[0]}. Give "
                    "them one network, or use asha.",
                )
        return specs

    def next_generation(self, members: Sequence[TrialSpec]) -> list[TrialSpec]:
        """Replaces the worst if a generation is over, and says where the next one ends."""
        settings = self._settings
        progress = min(map(self._progress, members))
        done = self._generations(progress)
        if progress >= settings.burn_in and done > self._generations(self._evolved_at):
            members = self._evolved(members, progress)
            self._evolved_at = progress
            done = self._generations(min(map(self._progress, members)))
        end = max((done + 1) * settings.interval, settings.burn_in)
        return [replace(spec, generation_end={settings.time_key: end}) for spec in members]

    def _generations(self, progress: float) -> int:
        count = math.floor(progress / self._settings.interval)
        # The quotient may round down where the product that ends a generation does not.
        return count + (progress >= (count + 1) * self._settings.interval)

    def _progress(self, spec: TrialSpec) -> float:
        start = spec.store.latest() or spec.restore
        return float(start.record.metrics.get(self._settings.time_key) or 0) if start else 0.0

    def _score(self, spec: TrialSpec) -> float | None:
        """Its newest since the last change, as not every iteration has an evaluation."""
        score = self._sweep.trial_score
        for row in reversed(spec.history()):
            is_new = (row.get(self._settings.time_key) or 0) > spec.identity.evolved_at
            if is_new and row.get(score.key) is not None:
                return score.of(row)
        return None

    def _evolved(self, members: Sequence[TrialSpec], progress: float) -> list[TrialSpec]:
        by_index = {spec.index: spec for spec in members}
        scores = {spec.index: own for spec in members if (own := self._score(spec)) is not None}
        worst_first = sorted(scores, key=scores.__getitem__)
        count = min(math.ceil(len(scores) * self._settings.quantile), len(scores) // 2)
        rng = np.random.default_rng([self._maker.seed, self._generations(progress)])
        for index in worst_first[:count]:
            source = int(rng.choice(worst_first[-count:]))
            if scores[source] > scores[index]:
                by_index[index] = self._exploit(by_index[index], by_index[source], progress, rng)
        return list(by_index.values())

    def _exploit(
        self, old: TrialSpec, source: TrialSpec, progress: float, rng: np.random.Generator
    ) -> TrialSpec:
        weights = source.store.latest()
        own = old.store.latest()
        if weights is None or own is None:
            return old
        values = self._values[source.index]
        spec = self._spec(old.index, values, progress)
        for path, space in self._settings.mutations.items():
            mutated = {**values, path: self._explore(values[path], space, rng)}
            with contextlib.suppress(UserError):
                candidate = self._spec(old.index, mutated, progress)
                check_same_network(weights, candidate.network, resuming=False)
                values = mutated
                spec = candidate
        self._values[old.index] = values
        spec = replace(spec, clock_origin=old.clock_origin)
        _take_over(spec, own, source, weights)
        steps = weights.record.metrics["timesteps_total"]
        self._maker.announce_change(
            spec, f"It takes over the weights of trial {source.index} at {steps:,} steps.", values
        )
        return spec

    def _explore(self, value: Any, space: Any, rng: np.random.Generator) -> Any:
        settings = self._settings
        if rng.random() >= settings.resample_probability:
            if isinstance(space, Categorical):
                if value in space.categories:
                    position = space.categories.index(value) + rng.choice([-1, 1])
                    return space.categories[np.clip(position, 0, len(space.categories) - 1)]
            elif isinstance(value, int | float) and not isinstance(value, bool):
                scaled = value * float(rng.choice(settings.factors))
                if isinstance(space, Float):
                    return min(max(scaled, space.lower), space.upper)
                if isinstance(space, Integer):
                    return min(max(round(scaled), space.lower), space.upper - 1)
                return round(scaled) if isinstance(value, int) else scaled
        return space.sample(config={}, random_state=rng)

    def _spec(self, index: int, values: Values, evolved_at: float) -> TrialSpec:
        plan = first = self._first_plans[index]
        if evolved_at:
            plan = choose(self._sweep, values)
            if (seed := first.get(*SEED)) != plan.get(*SEED):
                plan = plan.adjusted(Adjustment(SEED, seed, "the trial's own seed"))
        spec = self._maker.spec(index, plan)
        names = [dotted(path) for path in self._spaces]
        identity = replace(
            spec.identity,
            choices=self._maker.choices(first),
            evolved=setting_changes.at_or_below(plan.flat_json(), names) if evolved_at else None,
            evolved_at=evolved_at,
        )
        return replace(spec, identity=identity)


def _take_over(spec: TrialSpec, own: Checkpoint, source: TrialSpec, weights: Checkpoint) -> None:
    """Puts the source's checkpoint in the place of the trial's newest."""
    record = weights.without_replay_buffer()
    metrics = {**record.metrics, "trial": spec.index, "training_iteration": own.iteration}
    store = spec.store
    store.discard(own)
    saved = store.save(
        replace(record, metrics=metrics, identity=spec.identity), weights.copy_files_to
    )
    if holder := source.store.with_replay_buffer(on_skip=print):
        buffer = holder.folder / REPLAY_BUFFER
        store.add_replay_buffer(saved, lambda file: shutil.copyfile(buffer, file))
