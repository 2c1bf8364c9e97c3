"""The search spaces of a sweep, and the values that a recorded trial had in them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray import tune
from ray.tune.search.sample import Categorical

from sagemaker_rl.config.merge import choose
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import Path, dotted
from sagemaker_rl.config.search import is_grid
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.checkpoints.setting_changes import Settings, at_or_below

Spaces = Mapping[Path, Any]
Values = dict[Path, Any]


def spaces_of(sweep: Plan) -> dict[Path, Any]:
    """A grid counts as a choice."""
    spaces = {path: sweep.get(*path) for path in sweep.searched_paths}
    return {
        path: tune.choice(space["grid_search"]) if is_grid(space) else space
        for path, space in spaces.items()
    }


def recorded_values(sweep: Plan, spaces: Spaces, recorded: Settings) -> Values:
    """Leaves out the spaces in which the record has no value."""
    values = {}
    for path, space in spaces.items():
        name = dotted(path)
        if isinstance(space, Categorical):
            # A category may be a class or a dictionary, of which a record has only a description.
            for category in space.categories:
                if _as_recorded(sweep, path, category) == at_or_below(recorded, [name]):
                    values[path] = category
                    break
        elif isinstance(recorded.get(name), int | float):
            values[path] = recorded[name]
    return values


def _as_recorded(sweep: Plan, path: Path, value: Any) -> Settings | None:
    try:
        return at_or_below(choose(sweep, {path: value}).flat_json(), [dotted(path)])
    except SettingError:
        return None
