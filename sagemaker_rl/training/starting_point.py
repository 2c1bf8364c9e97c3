"""What a trial starts from: its own checkpoints, an earlier job's model, or nothing."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sagemaker_rl.config.display import shown
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.errors import ModelError, UserError
from sagemaker_rl.export.stand_in import StandIn
from sagemaker_rl.model import spaces
from sagemaker_rl.model.location import model_folder
from sagemaker_rl.model.manifest import CHECKPOINT, read_manifest
from sagemaker_rl.training.checkpoints import RECORD, Checkpoint, CheckpointStore, read_checkpoint

_SHAPE_FREE_BUT_BINDING = ("fcnet_activation", "conv_activation", "head_fcnet_activation", "conv_filters")
_NAMED_IN_ERRORS = ("fcnet_hiddens", "head_fcnet_hiddens", "use_lstm", "lstm_cell_size", "vf_share_layers")


def network_of(stand_in: StandIn) -> dict[str, Any]:
    """All that must stay the same for a checkpoint's weights to mean what they meant."""
    blueprint, algorithm = stand_in.blueprint, stand_in.blueprint.plan.algorithm
    network: dict[str, Any] = {
        "the algorithm": algorithm.built_in,
        "the policies": sorted(blueprint.policies),
        "observation_filter": blueprint.filter_clip is not None,
        **{key: blueprint.plan.option(key) for key in ("normalize_actions", "twin_q", "dueling", "num_atoms")},
    }
    for policy, design in blueprint.policies.items():
        suffix = f" of '{policy}'" if blueprint.is_multi_agent else ""
        module = stand_in.module(policy)
        model = {**algorithm.model_defaults, **module.model_config}
        own = {
            "the observation space": spaces.summary(design.features.agent.observation),
            "the action space": spaces.summary(design.features.agent.action),
            **{key: model[key] for key in (*_NAMED_IN_ERRORS, *_SHAPE_FREE_BUT_BINDING, "fusionnet_hiddens")},
            "the layer shapes": [list(tensor.shape) for tensor in module.state_dict().values()],
        }
        network |= {key + suffix: shown((), value) for key, value in own.items()}
    return network


def check_same_network(checkpoint: Checkpoint, network: Mapping[str, Any], resuming: bool) -> None:
    for key, old in checkpoint.record.network.items():
        if network.get(key, old) != old:
            fix = "use a new output or checkpoint folder to start afresh" if resuming else "do not restore"
            raise UserError(
                f"The checkpoint {checkpoint.folder} holds a different network: {key} was {json.dumps(old):.200} "
                f"and is now {json.dumps(network[key]):.200}. Undo the change, or {fix}."
            )


def changed_settings(checkpoint: Checkpoint, plan: Plan) -> list[str]:
    old, new = checkpoint.record.settings, plan.flat_json()
    return [
        f"Changed since the checkpoint: {key} was {_quoted(old, key)} and is now {_quoted(new, key)}."
        for key in sorted({*old, *new} - {"rl.training.restore"})
        if _quoted(old, key) != _quoted(new, key)
    ]


def _quoted(settings: Mapping[str, Any], key: str) -> str:
    return json.dumps(settings[key])[:200] if key in settings else "not set"


def find_checkpoint(location: str, caller_dir: Path, cleanup: contextlib.ExitStack) -> Checkpoint:
    """Takes a checkpoint, a model in any form, a trial's folder, or a folder of one trial's checkpoints."""
    if not location.startswith("s3://"):
        path = Path(location).expanduser()
        path = caller_dir / path if (caller_dir / path).exists() else path.absolute()
        location = str(path)
        if own := _checkpoint_in(path):
            return own
    folder = cleanup.enter_context(model_folder(location))
    if own := _checkpoint_in(folder):
        return own
    if any(folder.glob("**/*.tune_metadata")):
        raise ModelError(f"{location} holds a checkpoint of Ray 1.x or older, which RLlib cannot read. Train afresh.")
    read_manifest(folder)
    raise ModelError(f"{location} has no {CHECKPOINT}/{RECORD} to train on from.")


def _checkpoint_in(folder: Path) -> Checkpoint | None:
    checkpoint = read_checkpoint(folder) or read_checkpoint(folder / CHECKPOINT)
    if checkpoint and (damage := checkpoint.damage()):
        raise ModelError(f"The checkpoint in {checkpoint.folder} is damaged: {damage}. Copy it again.")
    if checkpoint is None and len(list(folder.glob("trial_*"))) == 1:
        return CheckpointStore(folder, 0).latest()
    if checkpoint is None and folder.name.removeprefix("trial_").isdigit():
        return CheckpointStore(folder.parent, int(folder.name.removeprefix("trial_"))).latest()
    return checkpoint
