"""Reads a data set once, to check it and to learn what it holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.layout import Layout
from sagemaker_rl.experience.logged.rows import action_leaf, observations_of
from sagemaker_rl.experience.logged.source import Source
from sagemaker_rl.experience.logged.table import Table
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array

_SAMPLE_SIZE = 100
_END_FIELDS = ("is_step", "first_step", "terminated", "truncated")


@dataclass(frozen=True)
class Inventory:
    source: Source
    rows: int
    steps: int
    steps_with_probability: int
    steps_by_chance: int
    """Those whose action had a probability below 1."""
    steps_within_one: int
    """Those whose action lies between -1 and 1."""
    choices_taken: int
    """How many different ones occur, if the actions are Discrete."""
    episodes: int
    terminated_episodes: int
    whole_episodes: int
    open_episodes: int
    """Those that are cut off with no observation after their last step."""
    observations: list[Any]
    """A few real ones."""
    layouts: list[Layout]

    @classmethod
    def of(cls, source: Source) -> Inventory:
        rows = steps = with_probability = by_chance = within_one = 0
        observations: list[Any] = []
        layouts: dict[tuple[str, ...], Layout] = {}
        ends = []
        choices: set[int] = set()

        def noted(table: Table) -> Table:
            layouts.setdefault(tuple(table.layout.names), table.layout)
            return table

        for chunk in source.chunks(noted):
            logged = chunk["log_probability"][chunk["is_step"]]
            actions = chunk["action"][chunk["is_step"]]
            if action_leaf(source.agent).kind == "discrete":
                choices.update(actions.tolist())
            within_one += int((abs(actions) <= 1).all(axis=tuple(range(1, actions.ndim))).sum())
            rows += len(chunk)
            steps += len(logged)
            with_probability += int(np.isfinite(logged).sum())
            by_chance += int((logged < 0).sum())
            ends.append(_last_rows(np.stack([chunk[f] for f in ("episode", *_END_FIELDS)], axis=1)))
            sample = observations_of(chunk[: _SAMPLE_SIZE - len(observations)])
            for parts in zip(*sample, strict=True):
                copies = [np.array(part) for part in parts]
                observations.append(spaces.join(source.agent.observation, copies))
        if not steps:
            first = [*source.files.recorded, *source.files.logs][0]
            raise UserError(f"{first} has no rows. Give the job logged steps.")
        is_step, lacks_start, terminated, truncated = _last_rows(np.concatenate(ends)).T[1:] > 0
        return cls(
            source=source,
            rows=rows,
            steps=steps,
            steps_with_probability=with_probability,
            steps_by_chance=by_chance,
            steps_within_one=within_one,
            choices_taken=len(choices),
            episodes=len(is_step),
            terminated_episodes=int(terminated.sum()),
            whole_episodes=int(((terminated | truncated) & ~lacks_start).sum()),
            open_episodes=int((is_step & ~terminated).sum()),
            observations=observations,
            layouts=list(layouts.values()),
        )

    @property
    def has_probabilities(self) -> bool:
        return self.steps_with_probability == self.steps


def _last_rows(table: Array) -> Array:
    """Of each episode, whose number is in the first column."""
    backwards = table[::-1]
    last: Array = backwards[np.unique(backwards[:, 0], return_index=True)[1]]
    return last
