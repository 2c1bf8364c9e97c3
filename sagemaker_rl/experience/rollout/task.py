"""All that a worker must know besides the weights. It stays the same for a whole run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.model.exploration import Boltzmann, CompositeSampling
from sagemaker_rl.model.manifest import EnvSetup
from sagemaker_rl.model.spaces import Space, space_from_json

OUTPUTS = "outputs"
"""The name of the graph's first output. With memory, the next state follows it."""
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True, eq=False)
class PolicyTask:
    observation_space: Space
    action_space: Space
    normalize_actions: bool
    clip_actions: bool
    exploration: Mapping[str, Any]
    output_size: int
    initial_state: Sequence[float] = ()
    """Empty for a policy without memory."""

    def to_json(self) -> dict[str, Any]:
        document = vars(self) | {name: getattr(self, name).to_json() for name in _SPACES}
        if not self.initial_state:
            del document["initial_state"]  # So that workers of format 1 can take it.
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> PolicyTask:
        spaces = {name: space_from_json(document[name]) for name in _SPACES}
        return cls(**{**_fields_of(cls, document), **spaces})


@dataclass(frozen=True, eq=False)
class Task:
    env: str
    env_setup: EnvSetup
    policies: Mapping[str, PolicyTask]
    no_done_at_end: bool
    whole_episodes: bool
    """Then a worker pauses, and changes its policy, only between episodes."""
    batch_steps: int
    """A message ends once it holds this many actions."""
    stream_length: int
    stall_timeout_s: float
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    """The job's, with the secrets hidden, for a worker that loads the script."""

    @property
    def is_multi_agent(self) -> bool:
        return self.env_setup.agent_policies is not None

    def to_json(self) -> dict[str, Any]:
        """A single agent's policy lies at the top level."""
        document = vars(self) | {"env_setup": self.env_setup.to_json()}
        if not self.hyperparameters:
            del document["hyperparameters"]
        policies = {name: own.to_json() for name, own in document.pop("policies").items()}
        return document | (
            {"policies": policies} if self.is_multi_agent else policies[DEFAULT_POLICY]
        )

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Task:
        policies = document.get("policies", {DEFAULT_POLICY: document})
        parsed: dict[str, Any] = {
            "env_setup": EnvSetup.from_json(document["env_setup"]),
            "policies": {name: PolicyTask.from_json(own) for name, own in policies.items()},
        }
        return cls(**(_fields_of(cls, document) | parsed))


def format_needed(document: Mapping[str, Any]) -> int:
    """Format 2 added memory, several agents, Dict and Tuple actions, Boltzmann exploration, the
    preparation of the env, and origins.
    """
    has_later_keys = (
        document.keys() & {"initial_state", "policies"}
        or document.get("exploration", {}).get("kind") in (CompositeSampling.kind, Boltzmann.kind)
        or EnvSetup.has_later_keys(document.get("env_setup", {}))
        or '"origin":' in json.dumps(document.get("observation_space"))
    )
    return 2 if has_later_keys else 1


def _fields_of(cls: type, document: Mapping[str, Any]) -> dict[str, Any]:
    return {own.name: document[own.name] for own in fields(cls) if own.name in document}
