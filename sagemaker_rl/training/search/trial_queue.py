"""Hands Tune the trials of a search: first those that have begun, and then new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ray.tune.search import Searcher

from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.search.suggestions import Suggestions


class TrialQueue(Searcher):
    def __init__(
        self,
        begun: Iterable[int],
        suggestions: Suggestions,
        admit: Callable[[TrialSpec], None],
        must_end: Callable[[], bool],
    ) -> None:
        """`admit` is called with each new trial before Tune hears of it."""
        super().__init__()
        self._waiting = list(begun)
        self._suggestions = suggestions
        self._admit = admit
        self._must_end = must_end
        self._running: dict[str, int] = {}
        self._ended: list[int] = []

    def set_search_properties(self, *_: Any, **__: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        # Only now, since a scheduler's verdict is stored after `on_trial_complete`.
        while self._ended:
            self._suggestions.note_end(self._ended.pop())
        if self._must_end():
            return Searcher.FINISHED
        if self._waiting:
            index = self._waiting.pop(0)
        elif spec := self._suggestions.next_spec():
            self._admit(spec)
            index = spec.index
        else:
            return None if self._running and self._suggestions.has_more else Searcher.FINISHED
        self._running[trial_id] = index
        return {"trial": index}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial_id in self._running:
            self._ended.append(self._running.pop(trial_id))

    def save(self, checkpoint_path: str) -> None:
        """The trials' checkpoints are all the state that there is."""
