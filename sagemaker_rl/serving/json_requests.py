"""Requests in JSON and JSON Lines."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError, suggestion
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model
from sagemaker_rl.model.manifest import STATE_IN
from sagemaker_rl.model.spaces import MASK_KEY, Composite, Leaf
from sagemaker_rl.serving.query import (
    OPTIONS,
    Query,
    check_count,
    first_bad_row,
    graph_named_in_headers,
)
from sagemaker_rl.serving.text import numbered_lines, parse_json

# The 2019 notebooks send these, in shapes that fit nothing.
_DUMMY_FIELDS = {"prev_action", "prev_reward", "is_training", "seq_lens", "timestep"}
_STATE_FIELDS = ("state", STATE_IN)
_OBSERVATION_FIELDS = ("observations", "observation")


def read_json(body: bytes, model: Model, options: Mapping[str, Any]) -> Query:
    document = parse_json(body)
    form = None
    if isinstance(document, dict):
        form = "instances" if "instances" in document else None
        if form is None and "inputs" in document:
            form = "inputs"
        if form is None or len(document) > 1:
            document, options = _without_options(document, form, model, options)
    graph = model.graph(options.get("policy"))
    if form == "inputs":
        instances = _rows_of_columns(document[form], graph)
        name = "inputs[{}]".format
    elif form == "instances":
        instances = document[form]
        name = "instances[{}]".format
    elif isinstance(document, list) and not _is_one_observation(document, graph):
        instances = document
        name = "Observation {}".format
    else:
        instances = [document]
        name = "The observation".format
    if not isinstance(instances, list):
        raise InputError(f"'{form}' must be a list with one entry for each observation.")
    return _query(instances, name, graph, options, is_columnar=form == "inputs")


def read_json_lines(body: bytes, model: Model, options: Mapping[str, Any]) -> Query:
    lines = numbered_lines(body)
    graph = graph_named_in_headers(model, options)
    check_count(len(lines), graph)
    instances = [parse_json(line.encode(), f"Line {number}") for number, line in lines]
    return _query(instances, lambda index: f"Line {lines[index][0]}", graph, options)


def _without_options(
    document: dict[str, Any], form: str | None, model: Model, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Mapping[str, Any]]:
    graphs = model.graphs.values()
    if form is None and any(_has_the_spaces_keys(document, graph) for graph in graphs):
        return document, options
    rest = {
        key: value for key, value in document.items() if key not in (*OPTIONS, "signature_name")
    }
    if form and len(rest) > 1:
        unknown = next(key for key in rest if key != form)
        hint = suggestion(unknown, OPTIONS)
        if unknown in (*_STATE_FIELDS, MASK_KEY):
            hint = f'It goes with its observation, as in {{"observations": ..., "{unknown}": ...}}.'
        raise InputError(f"Unknown field {unknown!r:.50} beside '{form}'. {hint}")
    # TensorFlow Serving's way to name a policy.
    signature = document.get("signature_name", "serving_default")
    named = {} if signature == "serving_default" else {"policy": signature}
    return rest, {**options, **named, **{key: document[key] for key in OPTIONS if key in document}}


def _query(
    instances: list[Any],
    name: Callable[[int], str],
    graph: Graph,
    options: Mapping[str, Any],
    is_columnar: bool = False,
) -> Query:
    check_count(len(instances), graph, is_columnar)
    space = graph.entry.observation_space
    if isinstance(space, Leaf) and not isinstance(instances[0], dict):
        try:
            column = space.read(instances, "", batch=len(instances))
        except InputError:
            # Read alone, the observation at fault gets its name into the message.
            first = first_bad_row(space, instances)
            spaces.read(space, _unwrap(instances[first], graph, name(first))[0], name(first))
        else:
            return Query(graph, [column], None, options, is_columnar)
    rows = []
    states = []
    for index, instance in enumerate(instances):
        observation, state = _unwrap(instance, graph, name(index))
        rows.append(spaces.read(space, observation, name(index)))
        states.append(graph.read_state(state))
    columns = [np.stack(column) for column in zip(*rows, strict=True)]
    return Query(graph, columns, states, options, is_columnar)


def _unwrap(instance: Any, graph: Graph, name: str) -> tuple[Any, Any]:
    """An instance is an observation, or an object with the observation and its state."""
    space = graph.entry.observation_space
    if not isinstance(instance, dict) or _has_the_spaces_keys(instance, graph):
        return instance, None
    inputs = graph.entry.observation_inputs
    fields = {key: value for key, value in instance.items() if key not in _DUMMY_FIELDS}
    state = next((fields.pop(key) for key in _STATE_FIELDS if key in fields), None)
    named = [key for key in _OBSERVATION_FIELDS if key in fields]
    if len(named) == len(fields) == 1:
        return fields[named[0]], state
    if len(named) == 1 and fields.keys() == {*named, MASK_KEY} and masks.is_added(space):
        return masks.with_mask(fields[named[0]], fields[MASK_KEY]), state
    if fields.keys() == set(inputs):
        return spaces.join(space, [fields[key] for key in inputs]), state
    if isinstance(space, Composite) and space.kind == "dict":
        return instance, None  # Reading it will list the keys that are expected.
    raise InputError(
        f"{name} has the fields {list(instance)!r:.200}; expected an observation, or "
        '{"observations": ...} with an optional "state".'
    )


def _rows_of_columns(inputs: Any, graph: Graph) -> Any:
    """TensorFlow Serving's columnar form: a list, or lists by name."""
    if not isinstance(inputs, dict):
        return inputs
    columns = {key: value for key, value in inputs.items() if key not in _DUMMY_FIELDS}
    for key in OPTIONS:
        if key in columns and not isinstance(columns[key], list):
            raise InputError(f"'{key}' goes beside 'inputs', not inside it.")
    if list(columns) == ["observations"] and isinstance(columns["observations"], list):
        return columns["observations"]
    return _transposed(columns, "inputs")


def _transposed(columns: Any, name: str) -> list[Any]:
    if isinstance(columns, list):
        return columns
    if not isinstance(columns, dict) or not columns:
        raise InputError(
            f"{name} must be a list with one entry for each observation, under 'observations'."
        )
    lists = {key: _transposed(column, f"{name}[{key!r:.50}]") for key, column in columns.items()}
    if len({len(column) for column in lists.values()}) > 1:
        lengths = {key: len(column) for key, column in lists.items()}
        raise InputError(
            f"The lists in {name} must be equally long, but their lengths are {lengths!r:.200}."
        )
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _has_the_spaces_keys(instance: dict[str, Any], graph: Graph) -> bool:
    space = graph.entry.observation_space
    if not isinstance(space, Composite):
        return False
    return instance.keys() == {str(key) for key, _ in space.children}


def _is_one_observation(document: list[Any], graph: Graph) -> bool:
    space = graph.entry.observation_space
    if isinstance(space, Leaf) and len(space.shape) == 1 and space.size > 1:
        return bool(document) and not isinstance(document[0], list | dict)
    with contextlib.suppress(InputError):
        spaces.read(space, document)
        return True
    return False
