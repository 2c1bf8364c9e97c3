"""Saves and restores the callbacks' work: their state, the policies, and who plays whom."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

from ray import cloudpickle

from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.algorithms.rllib.callbacks import CallbackBridge
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints import callbacks_file
from sagemaker_rl.training.checkpoints.store import Checkpoint

LEAGUE = "league.pkl"
FORMAT_VERSION = 1
_SETTINGS = ("policy_mapping_fn", "policies_to_train")


class _Pickler(cloudpickle.Pickler):
    """A function often refers to its callback or the algorithm. It must get the new job's."""

    live: list[Any]

    def persistent_id(self, value: object) -> int | None:
        return next((index for index, own in enumerate(self.live) if own is value), None)


class _Unpickler(pickle.Unpickler):
    live: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.live[index]


def save(algorithm: Any, folder: Path) -> None:
    callbacks_file.save(algorithm, folder)
    if not algorithm.has_changed_policies:
        return
    config = algorithm.config
    settings = {}
    for key in _SETTINGS:
        if not multi_agent.is_policy_mapping(value := getattr(config, key)):
            settings[key] = _pickled(key, value, algorithm)
    state = {
        "format_version": FORMAT_VERSION,
        "settings": settings,
        "overrides": config.algorithm_config_overrides_per_module,
    }
    (folder / LEAGUE).write_bytes(cloudpickle.dumps(state))


def restore(algorithm: Any, checkpoint: Checkpoint, is_same_problem: bool) -> None:
    """Comes before the weights, which only the policies that exist can take."""
    callbacks_file.restore(algorithm, checkpoint, is_same_problem)
    lineage = checkpoint.record.lineage
    if lineage is None:
        return
    state = pickle.loads((checkpoint.folder / LEAGUE).read_bytes())
    # Checkpoints with no callbacks.json hold the callbacks' attributes here.
    for bridge, saved in zip(_bridges(algorithm), state.get("callbacks", ()), strict=False):
        for instance, attributes in zip(bridge.instances, saved, strict=False):
            getattr(instance, "__dict__", {}).update(attributes)
    settings = {key: _unpickled(key, own, algorithm) for key, own in state["settings"].items()}
    changes = {
        "new_agent_to_module_mapping_fn": settings.get("policy_mapping_fn"),
        "new_should_module_be_updated": settings.get("policies_to_train"),
    }
    specs = algorithm.declared_specs
    for name in [name for name in algorithm.lineage if lineage.get(name) != name]:
        algorithm.remove_module(name, **changes)
    for name, original in lineage.items():
        if name not in algorithm.lineage:
            overrides = state["overrides"].get(name)
            algorithm.add_module(name, specs[original], config_overrides=overrides, **changes)


def _bridges(algorithm: Any) -> list[CallbackBridge]:
    return [callback for callback in algorithm.callbacks if isinstance(callback, CallbackBridge)]


def _live_objects(algorithm: Any) -> list[Any]:
    return [algorithm, *(own for bridge in _bridges(algorithm) for own in bridge.instances)]


def _pickled(key: str, value: Any, algorithm: Any) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.live = _live_objects(algorithm)
    try:
        pickler.dump(value)
    except Exception as error:
        raise UserError(
            f"The `{key}` that a callback has set cannot be saved ({error}). Let it refer only to "
            "plain data, or keep the rest in an attribute of the callback."
        ) from None
    return file.getvalue()


def _unpickled(key: str, content: bytes, algorithm: Any) -> Any:
    unpickler = _Unpickler(io.BytesIO(content))
    unpickler.live = _live_objects(algorithm)
    try:
        return unpickler.load()
    except Exception as error:
        raise UserError(
            f"The `{key}` that a callback had set cannot be loaded from the checkpoint ({error}). "
            "Go on with the Python version and the modules that it was saved with."
        ) from None
