"""Loads a whole model: its manifest and each of its policies."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sagemaker_rl.errors import InputError, ModelError, UserError
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.location import model_folder
from sagemaker_rl.model.manifest import Manifest, expectation, read_manifest


@dataclass(frozen=True)
class Model:
    manifest: Manifest
    graphs: Mapping[str, Graph]

    def for_client(self, wrappers_applied: bool) -> Model:
        """Refuses a caller who might not know that some steps are its own work."""
        setup = self.manifest.env_setup
        if setup.silent_wrappers and not wrappers_applied:
            raise UserError(
                f"{expectation(setup.expected_wrappers)} Without {setup.silent_wrappers[0]} it "
                "would act wrongly and give no error. Confirm that you apply them: give "
                "`load_policy` the argument `wrappers_applied=True`, or `serve` the flag "
                "--wrappers-applied or the variable SAGEMAKER_RL_WRAPPERS_APPLIED=1."
            )
        return self

    def cautions(self, wrappers_applied: bool = False) -> list[str]:
        """What whoever uses it must be told."""
        manifest = self.manifest
        known = expectation(manifest.env_setup.expected_wrappers) if wrappers_applied else None
        found = [warning for warning in manifest.warnings if warning != known]
        return (
            [*found, "The model is of a job that failed."] if manifest.status == "failed" else found
        )

    def graph(self, policy_id: str | None) -> Graph:
        if policy_id is None and len(self.graphs) == 1:
            return next(iter(self.graphs.values()))
        if policy_id is None:
            raise InputError(
                f"This model has several policies. Name one of: {', '.join(self.graphs)}."
            )
        if not isinstance(policy_id, str) or policy_id not in self.graphs:
            raise InputError(
                f"Unknown policy {policy_id!r:.100}. This model has: {', '.join(self.graphs)}."
            )
        return self.graphs[policy_id]


def load_model(location: str | os.PathLike[str]) -> Model:
    with opened_model(location) as (_, model):
        return model


@contextlib.contextmanager
def opened_model(location: str | os.PathLike[str]) -> Iterator[tuple[Path, Model]]:
    """The model, and a folder with its files that lasts as long as the block."""
    with model_folder(location) as folder:
        try:
            model = open_model(folder, read_manifest(folder))
        except ModelError as error:
            # The user knows the archive, not the scratch folder that it was unpacked in.
            message = str(error)
            if "sagemaker-rl-model-" in str(folder):
                message = message.replace(str(folder), os.fspath(location))
            raise ModelError(message) from None
        yield folder, model


def open_model(folder: Path, manifest: Manifest) -> Model:
    graphs = {
        name: Graph(entry, (folder / entry.file).read_bytes())
        for name, entry in manifest.policies.items()
    }
    return Model(manifest, graphs)
