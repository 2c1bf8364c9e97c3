"""manifest.json: what a model folder holds. docs/model-format.md describes the format."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import ModelError, UserError
from sagemaker_rl.job import files
from sagemaker_rl.model.actions import ActionMap
from sagemaker_rl.model.spaces import Space, leaves, space_from_json, tensor_names

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
PARAMS = "params.json"
CHECKPOINT = "checkpoint"
SAVED_MODEL = "1"
STATE_IN = "state_in"
STATE_OUT = "state_out"
IN_GRAPH = "in_graph"
_MAX_BYTES = 64 * 2**20
_FIRST_SETUP_KEYS = ("custom", "config", "omitted_config_keys", "horizon", "agent_policies")
_NUMBERS = re.compile(r"\d+")


@dataclass(frozen=True)
class PolicyEntry:
    file: str
    observation_space: Space
    action_space: Space
    normalize_actions: bool
    clip_actions: bool
    parameters_output: str | None
    """action_dist_inputs or q_values. None for a custom module that returns only actions."""
    distribution: str | None
    """standard (categorical and Gaussian), squashed (tanh of a Gaussian), or None if custom."""
    state_size: int
    action_map: ActionMap | None = None
    """Set if the graph holds wrappers of actions. The parameters are of the action before it."""

    @property
    def observation_inputs(self) -> list[str]:
        return tensor_names(self.observation_space, "observations")

    @property
    def action_outputs(self) -> list[str]:
        return tensor_names(self.action_space, "actions")

    def to_json(self) -> dict[str, Any]:
        spaces = {
            "observation_space": self.observation_space.to_json(),
            "action_space": self.action_space.to_json(),
        }
        document = {**vars(self), **spaces}
        if action_map := document.pop("action_map"):
            document["action_map"] = action_map.to_json()
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> PolicyEntry:
        parsed: dict[str, Any] = {
            key: space_from_json(document[key]) for key in ("observation_space", "action_space")
        }
        if "action_map" in document:
            parsed["action_map"] = ActionMap.from_json(document["action_map"])
        return cls(**{**_known_fields(cls, document), **parsed})


@dataclass(frozen=True)
class EnvSetup:
    """How training made its env, so that evaluation can make the same."""

    custom: bool
    config: Mapping[str, Any] = field(default_factory=dict)
    omitted_config_keys: list[str] = field(default_factory=list)
    """Secrets, and values that JSON cannot hold."""
    horizon: int | None = None
    agent_policies: Mapping[str, str] | None = None
    """None for a single-agent env."""
    wrappers: list[Mapping[str, Any]] = field(default_factory=list)
    """From `env_wrappers`: each `name`, and its `arguments` unless only the script can make it.

    One that is `in_graph` is for rollout workers alone.
    """
    removed_wrappers: list[str] = field(default_factory=list)
    """Normalisers, whose work the model or the learner does."""
    expected_wrappers: list[str] = field(default_factory=list)
    """Those that change observations or actions, and that the model does not hold."""
    silent_wrappers: list[str] = field(default_factory=list)
    """Those of them that a client could leave out and get no error."""
    wrapped_space: Mapping[str, Any] | None = None
    """What the graph's wrappers make of the observations, which further training must keep."""
    mask_source: str | None = None
    preprocess: Mapping[str, Any] | None = None
    """The steps that the graph holds."""

    @property
    def held_wrappers(self) -> list[str]:
        return [own["name"] for own in self.wrappers if own.get(IN_GRAPH)]

    def to_json(self) -> dict[str, Any]:
        """Leaves out what is empty and newer than format 1, whose workers know no other key."""
        return {key: own for key, own in asdict(self).items() if own or key in _FIRST_SETUP_KEYS}

    @staticmethod
    def has_later_keys(document: Mapping[str, Any]) -> bool:
        return bool(set(document) - set(_FIRST_SETUP_KEYS))

    def policy_of(self, agent: Any, policies: Collection[str]) -> str:
        """An agent under a new id gets the policy of those whose ids differ only in numbers."""
        known = self.agent_policies or {}
        if len(policies) == 1:
            return next(iter(policies))
        if str(agent) in known:
            return known[str(agent)]
        kind = _NUMBERS.sub("", str(agent))
        alike = {own for name, own in known.items() if _NUMBERS.sub("", name) == kind}
        if len(alike) != 1:
            raise UserError(
                f"The env has an agent {agent!r}, but the model knows only these: "
                f"{', '.join(known)}."
            )
        return alike.pop()

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> EnvSetup:
        return cls(**_known_fields(cls, document))


@dataclass(frozen=True)
class Manifest:
    algorithm: str
    env: str
    env_setup: EnvSetup
    policies: Mapping[str, PolicyEntry]
    status: str
    """completed, interrupted or failed"""
    training_iteration: int
    timesteps_total: int
    episode_reward_mean: float | None
    trial: int
    versions: Mapping[str, str]
    files: Mapping[str, str]
    num_steps_trained: int | None = None
    """0 if no update has touched the model. None in a model of the first release."""
    warnings: list[str] = field(default_factory=list)
    passed_test: bool | None = None
    """None if its job had no requirements, or if the model is older than this field."""

    def to_json(self) -> dict[str, Any]:
        """Only a graph that takes float64 needs format 2, and one that holds wrappers 3."""
        inputs = [
            leaf for own in self.policies.values() for _, leaf in leaves(own.observation_space)
        ]
        version = 2 if any(leaf.graph_dtype == "float64" for leaf in inputs) else 1
        return {
            "format_version": 3 if self.env_setup.held_wrappers else version,
            **vars(self),
            "env_setup": self.env_setup.to_json(),
            "policies": {name: entry.to_json() for name, entry in self.policies.items()},
        }


def expectation(wrappers: Sequence[str]) -> str:
    """What a model's user must be told of `EnvSetup.expected_wrappers`."""
    return (
        f"The model takes observations and gives actions as they are outside the env's wrapper(s) "
        f"{', '.join(wrappers)}. It does not hold those steps, so its client must apply them."
    )


def read_manifest(folder: Path, file: Path | None = None) -> Manifest:
    """Reads the manifest of `folder`, and checks every file that it lists."""
    file = file or folder / MANIFEST
    if not file.is_file():
        raise ModelError(
            f"{folder} has no {MANIFEST}: it is not a model folder, or its job did not finish it."
        )
    if file.stat().st_size > _MAX_BYTES:
        raise ModelError(f"{file} is over the limit of {_MAX_BYTES // 2**20} MiB.")
    try:
        document = json.loads(file.read_bytes())
        if document["format_version"] > FORMAT_VERSION:
            raise ModelError(
                f"{file} has format version {document['format_version']}, and this sagemaker_rl "
                f"reads up to {FORMAT_VERSION}. Upgrade sagemaker_rl."
            )
        fields = _known_fields(Manifest, document)
        fields["env_setup"] = EnvSetup.from_json(document["env_setup"])
        fields["policies"] = {
            name: PolicyEntry.from_json(entry) for name, entry in document["policies"].items()
        }
        manifest = Manifest(**fields)
        unlisted = [
            entry.file for entry in manifest.policies.values() if entry.file not in manifest.files
        ]
        if unlisted or not manifest.policies:
            raise ValueError(f"it lists no SHA-256 for {unlisted[0] if unlisted else 'any policy'}")
        damage = files.first_damage(folder, manifest.files)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ModelError(
            f"{file} is damaged ({type(error).__name__}: {error}). Copy the model again."
        ) from None
    if damage:
        raise ModelError(f"The model in {folder} is damaged: {damage}. Copy the model again.")
    return manifest


def _known_fields(kind: Any, document: Mapping[str, Any]) -> dict[str, Any]:
    """Later releases may add fields without a new format version."""
    return {key: value for key, value in document.items() if key in kind.__dataclass_fields__}
