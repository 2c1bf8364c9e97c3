"""Writes the model folder from a checkpoint. The manifest comes last, after validation."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import pickle
import platform
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import sagemaker_rl
from sagemaker_rl import files
from sagemaker_rl.config.plan import Score
from sagemaker_rl.export import saved_model
from sagemaker_rl.export.onnx_graph import export_graphs
from sagemaker_rl.export.stand_in import Recording, StandIn
from sagemaker_rl.export.validation import Validator
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.manifest import CHECKPOINT, MANIFEST, PARAMS, SAVED_MODEL, Manifest
from sagemaker_rl.training.checkpoints import OBSERVATIONS, RECORD, Checkpoint
from sagemaker_rl.training.trial_spec import TrialSpec

_PENDING_MANIFEST = "manifest.pending.json"
_OUR_ENTRIES = (MANIFEST, _PENDING_MANIFEST, PARAMS, CHECKPOINT, SAVED_MODEL, "policy.onnx", "policies")
_LIBRARIES = ("ray", "torch", "gymnasium", "numpy", "onnx", "onnxruntime")


def choose_checkpoint(specs: Sequence[TrialSpec]) -> tuple[TrialSpec, Checkpoint] | None:
    """Each trial's last or best checkpoint, and of those the best."""
    score = specs[0].plan.score
    ranking = score or Score("episode_reward_mean")
    candidates = [(spec, checkpoint) for spec in specs if (checkpoint := spec.store.best(score))]
    return max(candidates, key=lambda candidate: ranking.of(candidate[1].record.metrics), default=None)


class Publisher:
    """Its steps are the launcher's hooks, which may be called in any order, or replaced."""

    active: ClassVar[Publisher | None] = None
    """For the 2019 helpers that a hook may call, which get no launcher."""

    def __init__(self, spec: TrialSpec, checkpoint: Checkpoint, model_dir: Path, validator: Validator) -> None:
        self.spec, self.checkpoint, self._folder = spec, checkpoint, model_dir
        self._validator, self.began_at = validator, time.monotonic()
        Publisher.active = self
        for name in _OUR_ENTRIES:
            shutil.rmtree(model_dir / name, ignore_errors=True)
            (model_dir / name).unlink(missing_ok=True)

    def write_params(self) -> None:
        files.write_json(self._folder / PARAMS, self.spec.plan.params())

    def copy_checkpoint(self) -> None:
        self.checkpoint.copy_to(self._folder / CHECKPOINT)

    def write_saved_model(self, target: Path) -> None:
        saved_model.export(self.graphs, self._recording, target, self.spec.plan.launcher.saved_model)

    def seal(self, status: str) -> int:
        """Returns the number of observations that the model was validated on."""
        pending, copy = self._folder / _PENDING_MANIFEST, self._folder / CHECKPOINT
        try:
            manifest = self._manifest(status)
            files.write_json(pending, replace(manifest, files=files.hash_tree(self._folder)).to_json())
            checkpoint = copy if (copy / RECORD).exists() else self.checkpoint.folder
            count = self._validator.validate(self._folder, pending, checkpoint, self.spec.blueprint, self._recording)
            pending.replace(self._folder / MANIFEST)
        finally:
            pending.unlink(missing_ok=True)
        return count

    def close(self) -> None:
        Publisher.active = None

    @functools.cached_property
    def _recording(self) -> Recording:
        recording: Recording = pickle.loads((self.checkpoint.folder / OBSERVATIONS).read_bytes())
        return recording

    @functools.cached_property
    def graphs(self) -> dict[str, Graph]:
        """Exports the graphs when they are first needed."""
        stand_in = StandIn(self.spec.blueprint, self._recording)
        stand_in.restore(self.checkpoint.folder)
        graphs = export_graphs(stand_in)
        for graph in graphs.values():
            (self._folder / graph.entry.file).parent.mkdir(exist_ok=True)
            files.write_atomically(self._folder / graph.entry.file, graph.content)
        return graphs

    def _manifest(self, status: str) -> Manifest:
        blueprint, metrics = self.spec.blueprint, self.checkpoint.record.metrics
        versions = {"sagemaker_rl": sagemaker_rl.__version__, "python": platform.python_version()}
        for library in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[library] = importlib.metadata.version(library)
        return Manifest(
            algorithm=blueprint.plan.algorithm.name,
            env=blueprint.creator.name,
            env_setup=blueprint.env_setup,
            policies={policy: graph.entry for policy, graph in self.graphs.items()},
            status=status,
            training_iteration=metrics["training_iteration"],
            timesteps_total=metrics["timesteps_total"],
            episode_reward_mean=metrics["episode_reward_mean"],
            trial=self.spec.index,
            versions=versions,
            files={},
        )
