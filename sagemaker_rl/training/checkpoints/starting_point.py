"""What a trial starts from: its own checkpoints, an earlier job's model, or nothing."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.display import shown
from sagemaker_rl.config.schema import CONFIG, dotted
from sagemaker_rl.envs.observation_encoding import is_one_hot
from sagemaker_rl.errors import ModelError, UserError
from sagemaker_rl.export.comparison import compare
from sagemaker_rl.export.reference_runner import EPISODE_STEPS, Recording, ReferenceRunner
from sagemaker_rl.model import spaces
from sagemaker_rl.model.loading import open_model
from sagemaker_rl.model.location import model_folder
from sagemaker_rl.model.manifest import CHECKPOINT, read_manifest
from sagemaker_rl.model.same_actions import Mismatch
from sagemaker_rl.training.checkpoints.description import as_trained
from sagemaker_rl.training.checkpoints.store import (
    RECORD,
    Checkpoint,
    CheckpointStore,
    Record,
    read_checkpoint,
    trial_indices,
)

_ENCODER = "the encoder"
_HELD = "the wrappers in the graph"
_SUPPORT = {"v_min": -10.0, "v_max": 10.0}
"""The range of a distributional Q-network's atoms, with its defaults in the first release."""
_NOT_SEEN_IN_SHAPES = (
    "fcnet_activation",
    "conv_activation",
    "head_fcnet_activation",
    "conv_filters",
)
_CRITIC_KEYS = ("critic_hiddens", "critic_activation", "fusionnet_activation")
_NAMED_IN_ERRORS = (
    "fcnet_hiddens",
    "head_fcnet_hiddens",
    "use_lstm",
    "lstm_cell_size",
    "vf_share_layers",
)


def network_of(reference: ReferenceRunner, policies: Iterable[str]) -> dict[str, Any]:
    """All that must stay the same for a checkpoint's weights to mean what they meant."""
    # The keys, English ones included, are stored in checkpoints. Do not reword them: a stored key
    # that is no longer here is skipped by `check_same_network`, which turns its check off.
    algorithm_spec = reference.algorithm_spec
    plan = algorithm_spec.plan
    network: dict[str, Any] = {
        "the algorithm": plan.algorithm.built_in,
        "the policies": sorted(policies),
        "observation_filter": algorithm_spec.filter_clip is not None,
    }
    first = next(iter(algorithm_spec.policies.values()))
    chains = filter(None, (first.held.observations, first.held.actions))
    held = [[own.name, dict(own.arguments)] for chain in chains for own in chain.wrappers]
    network[_HELD] = shown((), held)
    preprocessor = first.preprocessor
    network["preprocess"] = shown((), asdict(preprocessor.steps)) if preprocessor else None
    for key in ("normalize_actions", "twin_q", "dueling", "num_atoms"):
        network[key] = plan.option(key)
    if (plan.option("num_atoms") or 1) > 1:
        network |= {key: plan.option(key) for key in _SUPPORT}
    for policy, design in algorithm_spec.policies.items():
        suffix = f" of '{policy}'" if algorithm_spec.is_multi_agent else ""
        module = reference.module(policy)
        encoding = design.encoding
        model = {**plan.algorithm.model_defaults, **module.model_config}
        model_keys = (*_NAMED_IN_ERRORS, *_NOT_SEEN_IN_SHAPES, "fusionnet_hiddens")
        discrete_leaves = filter(is_one_hot, encoding.leaves)
        traits = {
            "the observation space": spaces.summary(encoding.agent.observation),
            "the action space": spaces.summary(encoding.agent.action),
            **{key: model[key] for key in model_keys},
            **{key: model.get(key) for key in _CRITIC_KEYS},
            "the layer shapes": [list(tensor.shape) for tensor in module.state_dict().values()],
            "the action bounds": [_bounds(part.leaf) for part in design.actions],
            "the bounds of the discrete observations": [_bounds(leaf) for leaf in discrete_leaves],
            "the scale of the observations": [encoding.scale_of(leaf) for leaf in encoding.leaves],
            "the activations": _activations(module),
        }
        traits[_ENCODER] = design.encoder.cls.__name__ if design.encoder else None
        if not plan.option("normalize_actions"):
            traits["the clipping of actions"] = [part.is_clipped for part in design.actions]
        network |= {key + suffix: shown((), value) for key, value in traits.items()}
    return network


def has_encoder(checkpoint: Checkpoint) -> bool:
    network = checkpoint.record.network
    return any(value for key, value in network.items() if key.startswith(_ENCODER))


def _bounds(leaf: spaces.Leaf) -> list[Any]:
    document = leaf.to_json()
    return [document["low"], document["high"]]


def _activations(module: torch.nn.Module) -> list[str]:
    """As they were built, which covers the user's own layers."""
    kinds = {type(layer) for layer in module.modules()}
    return sorted(kind.__name__ for kind in kinds if kind.__module__ == torch.nn.ReLU.__module__)


def check_same_network(checkpoint: Checkpoint, network: Mapping[str, Any], resuming: bool) -> None:
    for key, old in _recorded_network(checkpoint.record).items():
        if network.get(key, old) != old:
            problem = (
                f"The checkpoint {checkpoint.folder} holds a different network: {key} was "
                f"{json.dumps(old):.200} and is now {json.dumps(network[key]):.200}."
            )
            raise refusal(problem, resuming)


def _recorded_network(record: Record) -> dict[str, Any]:
    """The first release recorded the range of the atoms only among the settings."""
    network = dict(record.network)
    if not network.get(_HELD):  # Wrappers may move into the graph from outside it.
        network.pop(_HELD, None)
    for key, default in _SUPPORT.items():
        name = dotted((*CONFIG, key))
        if name in record.settings:
            network.setdefault(key, record.settings[name])
        elif record.description is None:
            network.setdefault(key, default)
    return network


def refusal(problem: str, resuming: bool) -> UserError:
    if resuming:
        fix = "use a new output folder, with a new checkpoint folder, to start afresh"
    else:
        fix = "do not restore"
    return UserError(f"{problem} Undo the change, or {fix}.")


def acts_otherwise(
    checkpoint: Checkpoint, algorithm_spec: AlgorithmSpec, probed: Recording
) -> str | None:
    """Says how a model's weights now act unlike its graph, as after a change to the code."""
    folder = checkpoint.folder.parent
    try:
        model = open_model(folder, read_manifest(folder))
    except ModelError:
        return None
    algorithm_spec = as_trained(algorithm_spec, checkpoint.record)
    if checkpoint.folder.name != CHECKPOINT or set(model.graphs) != set(algorithm_spec.networks):
        return None
    recording = checkpoint.recording(probed)
    first_episode = {
        policy: observations[:EPISODE_STEPS] for policy, observations in recording.items()
    }
    reference = ReferenceRunner(algorithm_spec, first_episode)
    reference.restore(checkpoint.folder)
    try:
        compare(reference, model.graphs)
    except Mismatch as mismatch:
        return (
            f"The weights of the model in {folder} no longer act as they did, so the network's "
            f"code or the env's spaces have changed. {mismatch}"
        )
    return None


def find_checkpoint(location: str, caller_dir: Path, cleanup: contextlib.ExitStack) -> Checkpoint:
    """Takes a checkpoint, a model, a trial's folder, or the checkpoints of a single trial."""
    if not location.startswith("s3://"):
        path = Path(location).expanduser()
        path = caller_dir / path if (caller_dir / path).exists() else path.absolute()
        location = str(path)
        if checkpoint := _checkpoint_in(path):
            return checkpoint
    folder = cleanup.enter_context(model_folder(location))
    if checkpoint := _checkpoint_in(folder):
        return checkpoint
    if any(folder.glob("**/*.tune_metadata")):
        raise ModelError(
            f"{location} holds a checkpoint of Ray 1.x or older, which RLlib cannot read. Train "
            "afresh."
        )
    read_manifest(folder)
    raise ModelError(f"{location} has no {CHECKPOINT}/{RECORD} to train on from.")


def _checkpoint_in(folder: Path) -> Checkpoint | None:
    checkpoint = read_checkpoint(folder) or read_checkpoint(folder / CHECKPOINT)
    if checkpoint and (damage := checkpoint.damage()):
        raise ModelError(
            f"The checkpoint in {checkpoint.folder} is damaged: {damage}. Copy it again."
        )
    if checkpoint is None and len(trials := trial_indices(folder)) == 1:
        return CheckpointStore(folder, trials[0]).latest()
    if checkpoint is None and folder.name.removeprefix("trial_").isdigit():
        return CheckpointStore(folder.parent, int(folder.name.removeprefix("trial_"))).latest()
    return checkpoint
