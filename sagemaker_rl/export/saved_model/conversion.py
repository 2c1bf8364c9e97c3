"""A program that converts the graphs, saves and loads them, and compares with onnxruntime."""

from __future__ import annotations

import os
import pickle
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from sagemaker_rl.export.saved_model import FAILURE_MARK
from sagemaker_rl.export.saved_model.operators import OPERATORS
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.manifest import STATE_IN, STATE_OUT, PolicyEntry
from sagemaker_rl.model.same_actions import check_prediction

DEFAULT_SIGNATURE = "serving_default"


def evaluate_graph(graph: onnx.GraphProto, inputs: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {"": None, **inputs}
    values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        attributes: dict[str, Any] = {"outputs": len(node.output)}
        for attribute in node.attribute:
            value = onnx.helper.get_attribute_value(attribute)
            if attribute.HasField("t"):  # A tensor.
                value = onnx.numpy_helper.to_array(value)
            attributes[attribute.name] = value
        arguments = [values[name] for name in node.input]
        if all(argument is None or isinstance(argument, np.ndarray) for argument in arguments):
            # Worked out now, so that the shapes that follow from it are known.
            with tf.init_scope():
                results = tf.nest.map_structure(
                    np.asarray, OPERATORS[node.op_type](tf, attributes, *arguments)
                )
        else:
            results = OPERATORS[node.op_type](tf, attributes, *arguments)
        if not isinstance(results, list):
            results = [results]
        values.update(zip(node.output, results, strict=False))
    return {output.name: tf.convert_to_tensor(values[output.name]) for output in graph.output}


def signature(entry: PolicyEntry, content: bytes) -> Any:
    graph = onnx.load_from_string(content).graph
    specs = {}
    leaves = spaces.leaves(entry.observation_space)
    for name, (_, leaf) in zip(entry.observation_inputs, leaves, strict=True):
        specs[name] = tf.TensorSpec([None, *leaf.shape], leaf.graph_dtype, name)
    if entry.state_size:
        specs[STATE_IN] = tf.TensorSpec([None, entry.state_size], tf.float32, STATE_IN)

    def serve(inputs: dict[str, Any]) -> dict[str, Any]:
        outputs = evaluate_graph(graph, inputs)
        parts = [outputs[name] for name in entry.action_outputs]
        sizes = [leaf.size for _, leaf in spaces.leaves(entry.action_space)]
        flat = [
            tf.reshape(tf.cast(part, tf.float32), [-1, size])
            for part, size in zip(parts, sizes, strict=True)
        ]
        numbered = {f"actions_{index}": part for index, part in enumerate(parts)}
        return {"actions": tf.concat(flat, axis=1), **numbered, **outputs}

    return tf.function(serve, autograph=False).get_concrete_function(specs)


def signature_names(policies: list[str]) -> dict[str, str]:
    """The first policy is the default. With several, each also has one under its own name."""
    names = {}
    if len(policies) > 1:
        names = {re.sub(r"[^\w.-]", "_", policy): policy for policy in policies}
    return {**names, DEFAULT_SIGNATURE: policies[0]}


def verify(function: Any, graph: Graph, observations: list[Any]) -> None:
    entry = graph.entry
    rows = [spaces.read(entry.observation_space, observation) for observation in observations]
    columns = [np.stack(column) for column in zip(*rows, strict=True)]
    state = graph.initial_states(len(rows))
    # The second round starts from a state that is not zero, and has another batch size.
    for size in (len(rows), max(1, len(rows) // 2)):
        columns = [column[:size] for column in columns]
        state = None if state is None else state[:size]
        feed = dict(zip(entry.observation_inputs, columns, strict=True))
        if state is not None:
            feed[STATE_IN] = state
        inputs = {name: tf.constant(array) for name, array in feed.items()}
        outputs = {name: tensor.numpy() for name, tensor in function(**inputs).items()}
        parameters = outputs.get(entry.parameters_output or "")
        got = Prediction(
            [outputs[name] for name in entry.action_outputs],
            parameters,
            outputs.get(STATE_OUT),
            None,
        )
        expected = graph.run(columns, state, None)
        for row in range(size):
            check_prediction(
                "The SavedModel", "the ONNX graph", graph, got.row(row), expected.row(row)
            )
        state = expected.state


def convert(graphs: Mapping[str, Graph], recording: Mapping[str, Any], target: Path) -> None:
    functions = {policy: signature(graph.entry, graph.content) for policy, graph in graphs.items()}
    names = signature_names(list(graphs))
    signatures = {name: functions[policy] for name, policy in names.items()}
    tf.saved_model.save(tf.Module(), str(target), signatures)
    loaded = tf.saved_model.load(str(target))
    for name, policy in names.items():
        verify(loaded.signatures[name], graphs[policy], recording[policy])


if __name__ == "__main__":
    try:
        convert(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        print(FAILURE_MARK, f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # Tearing TensorFlow down is slow, and nothing is left to flush.
