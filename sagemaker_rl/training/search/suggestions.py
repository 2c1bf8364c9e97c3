"""The trials of a `search_alg`, which are made one by one as earlier ones end.

Their checkpoints are all the state that there is. A resumed job tells a new searcher of them.
"""

from __future__ import annotations

import contextlib
import functools
import json
import operator
import secrets
import warnings
from dataclasses import dataclass
from typing import Any

from ray.tune.search import Searcher
from ray.tune.search.sample import Categorical

from sagemaker_rl.config.merge import choose
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.prepare.trial_maker import TrialMaker
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.search.searcher import new_searcher
from sagemaker_rl.training.search.spaces import Values, recorded_values, spaces_of

_MOST_IN_VAIN = 100
"""Suggestions in a row that repeat a trial or are refused, beyond one for each trial so far."""


@dataclass
class _Member:
    spec: TrialSpec
    values: Values
    suggestion_id: str | None = None
    """Set while the searcher waits to hear how its suggestion did."""
    score: float | None = None


class Suggestions:
    def __init__(self, sweep: Plan, maker: TrialMaker) -> None:
        self._sweep = sweep
        self._maker = maker
        self._spaces = spaces_of(sweep)
        # With the same seed, a resumed search would begin with the same draws.
        self._searcher = new_searcher(sweep, self._spaces, maker.seed + len(maker.earlier.trials))
        self._members: dict[int, _Member] = {}
        self._by_choices: dict[str, _Member] = {}
        self._refusals: dict[str, SettingError] = {}
        self._is_exhausted = False
        self.size: int = sweep.get(*TRAINING, "num_samples")

    @property
    def has_more(self) -> bool:
        return len(self._members) < self.size and not self._is_exhausted

    def first_specs(self) -> list[TrialSpec]:
        """The earlier trials that lie in the spaces, or else one new trial."""
        for index, trial in sorted(self._maker.earlier.trials.items()):
            choices = trial.latest.record.identity.choices or {}
            values = recorded_values(self._sweep, self._spaces, choices)
            if self._lie_in_spaces(values):
                plan = choose(self._sweep, values)
                if self._maker.choices(plan) == choices:
                    self._add(_Member(self._maker.spec(index, plan), values), plan)
        if not self._members and self.next_spec(announce=False) is None:
            nothing = SettingError("The `search_alg` suggests no trial. Check its arguments.")
            raise next(iter(self._refusals.values()), nothing)
        return [member.spec for member in self._members.values()]

    def next_spec(self, announce: bool = True) -> TrialSpec | None:
        """None if there are no more, or if the searcher first waits for a result."""
        if not self.has_more:
            return None
        for _ in range(_MOST_IN_VAIN + len(self._members)):
            suggestion_id = secrets.token_hex(8)
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                suggestion = self._searcher.suggest(suggestion_id)
            if suggestion is None and any(own.suggestion_id for own in self._members.values()):
                return None
            if suggestion in (None, Searcher.FINISHED):
                break
            if spec := self._spec_for(suggestion_id, suggestion):
                if announce:
                    self._maker.announce(spec, is_sweep=True)
                return spec
        self._is_exhausted = True
        if self._members:
            print(f"The search has nothing new to try after {len(self._members)} trial(s).")
        return None

    def note_end(self, index: int) -> None:
        """Tells the searcher how a trial did that no longer runs."""
        member = self._members[index]
        spec = member.spec
        latest = spec.store.latest()
        best = spec.store.best(spec.plan.score)
        was_known = member.score is not None
        if latest and best and spec.is_finished_at(latest):
            member.score = spec.results_of(best).get(self._sweep.trial_score.key)
        if member.suggestion_id:
            self._tell(member.suggestion_id, member.score)
            member.suggestion_id = None
        elif member.score is not None and not was_known:
            point = {"/".join(path[len(CONFIG) :]): own for path, own in member.values.items()}
            # Not every searcher takes a point that it has not suggested.
            with contextlib.suppress(NotImplementedError, ValueError):
                self._searcher.add_evaluated_point(point, member.score)

    def _spec_for(self, suggestion_id: str, suggestion: dict[str, Any]) -> TrialSpec | None:
        values = {
            path: functools.reduce(operator.getitem, path[len(CONFIG) :], suggestion)
            for path in self._spaces
        }
        try:
            plan = choose(self._sweep, values)
            if same := self._by_choices.get(self._text(plan)):
                self._tell(suggestion_id, same.score)
                return None
            taken = self._members
            index = next(own for own in self._maker.earlier.free_indices() if own not in taken)
            spec = self._maker.spec(index, plan)
        except SettingError as error:
            if self._members and str(error) not in self._refusals:
                print(f"A suggested trial is left out. {error}", flush=True)
            self._refusals[str(error)] = error
            self._tell(suggestion_id, None)
            return None
        self._add(_Member(spec, values, suggestion_id), plan)
        return spec

    def _add(self, member: _Member, plan: Plan) -> None:
        self._members[member.spec.index] = member
        self._by_choices[self._text(plan)] = member

    def _tell(self, suggestion_id: str, score: float | None) -> None:
        result = None if score is None else {self._sweep.trial_score.key: score}
        self._searcher.on_trial_complete(suggestion_id, result, error=score is None)

    def _text(self, plan: Plan) -> str:
        return json.dumps(self._maker.choices(plan), sort_keys=True)

    def _lie_in_spaces(self, values: Values) -> bool:
        return all(
            path in values and (isinstance(space, Categorical) or space.is_valid(values[path]))
            for path, space in self._spaces.items()
        )
