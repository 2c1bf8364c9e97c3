"""The names of a policy's CSV columns, and their order in a header."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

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


def check_order_is_known(graph: Graph, options: Mapping[str, Any]) -> None:
    """A model sorts a Dict's keys, and a client would write them in the env's order."""
    if options.get("column_order") != "sorted" and _has_keys(graph.entry.observation_space):
        names = ",".join(column_names(graph) or ["too many to name"])
        raise InputError(
            "This policy's observation has named parts, and the request does not say which column "
            f"is which. Send JSON Lines, or CSV with a header of the columns ({names:.300}). If "
            "the parts come in the sorted order of their keys, give column_order=sorted in the "
            "query string or in X-Amzn-SageMaker-Custom-Attributes."
        )


def _has_keys(space: spaces.Space) -> bool:
    if isinstance(space, spaces.Leaf):
        return False
    parts = [part for _, part in space.children]
    return (space.kind == "dict" and len(parts) > 1) or any(map(_has_keys, parts))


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
