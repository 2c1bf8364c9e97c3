"""The names of a policy's CSV columns, and their order in a header."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from sagemaker_rl.errors import InputError, suggestion
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph

MAX_NAMES = 10_000


@functools.lru_cache(maxsize=64)
def column_names(graph: Graph) -> list[str] | None:
    """In the order of a row with no header. An image has too many to name."""
    leaves = spaces.leaves(graph.entry.observation_space)
    if sum(leaf.size for _, leaf in leaves) > MAX_NAMES:
        return None
    names = []
    for path, leaf in leaves:
        is_named = bool(path) and isinstance(path[0], str)
        stem = ".".join(map(str, path if is_named else ("observations", *path)))
        names += [stem] if leaf.size == 1 else [f"{stem}_{index}" for index in range(leaf.size)]
    return names


def order_in(header: Sequence[str], graph: Graph, line: int) -> list[int]:
    """For each of the policy's columns, its place in the header."""
    names = column_names(graph)
    if names is None:
        raise InputError(f"Line {line} is no row of numbers, and this policy takes no header.")
    exact = {name: index for index, name in enumerate(names)}
    loose: dict[str, int | None] = {}
    for index, name in enumerate(names):
        loose[_plain(name)] = None if _plain(name) in loose else index
    places: dict[int, int] = {}
    for place, cell in enumerate(header):
        found = exact.get(cell.strip(), loose.get(_plain(cell)))
        if found is None:
            raise InputError(
                f"Line {line}, column {place + 1} is {cell!r:.50}; expected a number, or in a "
                f"header the name of a column. {suggestion(cell, names)}"
            )
        if places.setdefault(found, place) != place:
            raise InputError(f"The header in line {line} names '{names[found]}' twice.")
    if missing := [name for index, name in enumerate(names) if index not in places]:
        raise InputError(f"The header in line {line} lacks {', '.join(missing):.200}.")
    return [places[index] for index in range(len(names))]


def _plain(name: str) -> str:
    """So that `Stock[0]` is `stock_0`."""
    return re.sub(r"[\W_]+", "_", name).strip("_").casefold()
