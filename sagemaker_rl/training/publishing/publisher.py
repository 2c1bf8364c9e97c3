"""Writes the model folder from a checkpoint.

The new model takes the old one's place only after validation.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import platform
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.export import saved_model
from sagemaker_rl.export.onnx_graph import export_graphs, graph_files
from sagemaker_rl.export.reference_runner import Recording, ReferenceRunner, raw_recording
from sagemaker_rl.export.validation import Validator
from sagemaker_rl.job import files
from sagemaker_rl.job.version import VERSION
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model, open_model
from sagemaker_rl.model.manifest import (
    CHECKPOINT,
    MANIFEST,
    PARAMS,
    SAVED_MODEL,
    EnvSetup,
    Manifest,
    expectation,
)
from sagemaker_rl.model.spaces import space_from_json
from sagemaker_rl.training.checkpoints import ranking, setting_changes
from sagemaker_rl.training.checkpoints.description import (
    EARLIER_SETTINGS,
    as_trained,
    description_of,
)
from sagemaker_rl.training.checkpoints.starting_point import check_same_network
from sagemaker_rl.training.checkpoints.store import RECORD, Checkpoint
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing import model_swap, standing

_LIBRARIES = ("ray", "torch", "gymnasium", "numpy", "onnx", "onnxruntime")


def check_room(spec: TrialSpec, model_dir: Path) -> None:
    names = [
        MANIFEST,
        PARAMS,
        f"{CHECKPOINT}/{RECORD}",
        *graph_files(spec.algorithm_spec.networks).values(),
    ]
    if spec.plan.launcher.saved_model is not False and saved_model.is_installed():
        names.append(f"{SAVED_MODEL}/saved_model.pb")
    model_swap.check_room(model_dir, names)


def graphs_of(spec: TrialSpec, checkpoint: Checkpoint) -> dict[str, Graph]:
    """To act with, without publishing them."""
    check_same_network(checkpoint, spec.network, resuming=False)
    return _exported(as_trained(spec.algorithm_spec, checkpoint.record), spec.recording, checkpoint)


def _exported(
    algorithm_spec: AlgorithmSpec, recording: Recording, checkpoint: Checkpoint
) -> dict[str, Graph]:
    reference = ReferenceRunner(algorithm_spec, recording)
    reference.restore(checkpoint.folder)
    return export_graphs(reference)


class Publisher:
    """Its steps are the launcher's hooks, which may be called in any order, or replaced."""

    active: ClassVar[Publisher | None] = None
    """For the 2019 helpers that a hook may call, which get no launcher."""
    manifest: Manifest
    """From `validate` on."""

    def __init__(
        self,
        spec: TrialSpec,
        checkpoint: Checkpoint,
        model_dir: Path,
        validator: Validator,
        in_place: bool = False,
    ) -> None:
        """A script's own hooks need `in_place`, since they use the model folder itself."""
        check_same_network(checkpoint, spec.network, resuming=True)
        self.spec = spec
        self.checkpoint = checkpoint
        self._validator = validator
        self.began_at = time.monotonic()
        self._description = description_of(checkpoint.record, spec.algorithm_spec)
        self._algorithm_spec = as_trained(spec.algorithm_spec, checkpoint.record)
        self._swap = model_swap.ModelSwap(model_dir)
        Publisher.active = self
        if in_place:
            try:
                self._swap.move_in()
            except BaseException:
                self.close()
                raise

    def write_params(self) -> None:
        """With the hyperparameters that the script itself read, for `evaluate --script`."""
        settings = self.checkpoint.record.settings
        if not setting_changes.has_fingerprint(settings):
            settings = self.spec.settings
        own = setting_changes.hyperparameters_in(settings)
        more = {"hyperparameters": own} if own else {}
        self._swap.check_free([PARAMS])
        files.write_json(self._swap.folder / PARAMS, {**self._description.params, **more})

    def copy_checkpoint(self) -> None:
        self._swap.check_free(
            f"{CHECKPOINT}/{name}" for name in (RECORD, *self.checkpoint.record.files)
        )
        self.checkpoint.copy_to(self._swap.folder / CHECKPOINT)

    def write_saved_model(self, target: Path | None = None) -> None:
        # A failed conversion removes its folder, and the target may hold the user's files.
        with tempfile.TemporaryDirectory() as scratch:
            converted = Path(scratch) / SAVED_MODEL
            raw = raw_recording(self._algorithm_spec, self._recording)
            saved_model.export(self.graphs, raw, converted, self.spec.plan.launcher.saved_model)
            if not converted.exists():
                return
            if target is None:
                self._swap.check_free(f"{SAVED_MODEL}/{name}" for name in files.stamps(converted))
            files.copy(
                converted, target or self._swap.folder / SAVED_MODEL, files.stamps(converted)
            )

    def validate(self, status: str) -> int:
        """Returns the number of observations compared."""
        folder = self._swap.folder
        self.manifest = replace(self._manifest(status), files=self._swap.new_files())
        files.write_json(self._swap.pending_manifest, self.manifest.to_json())
        checkpoint = (
            folder / CHECKPOINT
            if (folder / CHECKPOINT / RECORD).exists()
            else self.checkpoint.folder
        )
        return self._validator.validate(
            folder, self._swap.pending_manifest, checkpoint, self._algorithm_spec, self._recording
        )

    def staged_model(self) -> Model:
        return open_model(self._swap.folder, self.manifest)

    def note_test(self, failure: str | None) -> None:
        """So that whoever serves the model is told."""
        warnings = [*self.manifest.warnings, *filter(None, [failure])]
        self.manifest = replace(self.manifest, warnings=warnings, passed_test=failure is None)
        files.write_json(self._swap.pending_manifest, self.manifest.to_json())

    def commit(self, apart: Path) -> str | None:
        """Swaps the validated model in, or else puts it in `apart` and returns why."""
        earlier = self._swap.earlier
        if reason := earlier and standing.why_held_back(self.manifest.to_json(), earlier):
            self._swap.set_aside(apart)
            return reason
        self._swap.commit()
        return None

    def close(self) -> None:
        """Puts the earlier model back, unless the new one is committed."""
        Publisher.active = None
        self._swap.close()

    @functools.cached_property
    def why_untrained(self) -> str | None:
        metrics = self.checkpoint.record.metrics
        if ranking.is_trained(metrics) and self._never_had_a_learning_rate:
            return (
                f"{standing.UNTRAINED}: its learning rate was 0, so it has its first, random "
                "weights. Raise it."
            )
        advice = "Raise the stop rule"
        if self.spec.plan.algorithm.fills_a_buffer_first:
            advice += ", or lower `learning_starts`"
        if not ranking.is_trained(metrics):
            return (
                f"{standing.UNTRAINED}: no update was made in its {metrics['timesteps_total']:,} "
                f"steps, so it has its first, random weights. {advice}."
            )
        latest = self.spec.store.latest() or self.checkpoint
        updates = self.spec.identity.changed_at.get("num_steps_trained")
        if latest.record.metrics["num_steps_trained"] == updates:
            return (
                f"{standing.UNTRAINED} on the problem as it is now: no update followed its "
                f"change. {advice}."
            )
        return None

    @property
    def _warnings(self) -> list[str]:
        """What a user would not expect of a published model."""
        record = self.checkpoint.record
        score = self.spec.plan.score
        found = [self.why_untrained] if self.why_untrained else []
        if score and record.metrics.get(score.key) is None:
            found.append(
                f"No checkpoint has a value for {score.key}, so the last one is published and not "
                "the best."
            )
        if names := self._description.env_setup.get("expected_wrappers"):
            found.append(expectation(names))
        return found

    @property
    def _never_had_a_learning_rate(self) -> bool:
        algorithm = self._algorithm_spec.plan.algorithm
        rate = self._algorithm_spec.plan.option("actor_lr" if algorithm.family == "SAC" else "lr")
        # NEC also learns by remembering.
        return (
            rate == 0
            and algorithm.built_in != "NEC"
            and EARLIER_SETTINGS not in self._description.params
        )

    @property
    def outdated_settings(self) -> list[str]:
        """The job's settings that the published weights were not trained with."""
        return setting_changes.in_learning(self.checkpoint.record.settings, self.spec.settings)

    @functools.cached_property
    def _recording(self) -> Recording:
        return self.checkpoint.recording(self.spec.recording)

    @functools.cached_property
    def graphs(self) -> dict[str, Graph]:
        """Exports the graphs when they are first needed."""
        graphs = _exported(self._algorithm_spec, self._recording, self.checkpoint)
        self._swap.check_free(graph.entry.file for graph in graphs.values())
        for graph in graphs.values():
            (self._swap.folder / graph.entry.file).parent.mkdir(exist_ok=True)
            files.write_atomically(self._swap.folder / graph.entry.file, graph.content)
        return graphs

    def _manifest(self, status: str) -> Manifest:
        description = self._description
        metrics = self.checkpoint.record.metrics
        versions = {"sagemaker_rl": VERSION, "python": platform.python_version()}
        for library in _LIBRARIES:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[library] = importlib.metadata.version(library)
        policies = {}
        for policy, graph in self.graphs.items():
            space = space_from_json(description.observation_spaces[policy])
            policies[policy] = replace(graph.entry, observation_space=space)
        return Manifest(
            algorithm=description.algorithm,
            env=description.env,
            env_setup=EnvSetup.from_json(description.env_setup),
            policies=policies,
            status=status,
            training_iteration=metrics["training_iteration"],
            timesteps_total=metrics["timesteps_total"],
            episode_reward_mean=metrics["episode_reward_mean"],
            trial=self.spec.index,
            versions=versions,
            files={},
            num_steps_trained=metrics["num_steps_trained"],
            warnings=self._warnings,
        )
