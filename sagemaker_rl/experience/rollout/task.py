"""All that a worker must know besides the weights. It stays the same for a whole run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sagemaker_rl.model.exploration import CompositeSampling
from sagemaker_rl.model.manifest import EnvSetup
from sagemaker_rl.model.spaces import Space, space_from_json

OUTPUTS = "outputs"
"""The name of the graph's first output. With memory, the next state follows it."""
_SPACES = ("observation_space", "action_space")


@dataclass(frozen=True, eq=False)
class Task:
    env: str
    env_setup: EnvSetup
    observation_space: Space
    action_space: Space
    normalize_actions: bool
    clip_actions: bool
    no_done_at_end: bool
    exploration: Mapping[str, Any]
    output_size: int
    whole_episodes: bool
    """Then a worker pauses, and changes its policy, only between episodes."""
    batch_steps: int
    """The most that one message holds."""
    stream_length: int
    stall_timeout_s: float
    initial_state: Sequence[float] = ()
    """Empty for a policy without memory."""

    def to_json(self) -> dict[str, Any]:
        spaces = {name: getattr(self, name).to_json() for name in _SPACES}
        document = {**vars(self), **spaces, "env_setup": asdict(self.env_setup)}
        if not self.initial_state:
            del document["initial_state"]  # So that workers of format 1 can take it.
        return document

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Task:
        spaces = {name: space_from_json(document[name]) for name in _SPACES}
        return cls(**{**document, **spaces, "env_setup": EnvSetup(**document["env_setup"])})


def format_needed(document: Mapping[str, Any]) -> int:
    """Format 2 added memory, and Dict and Tuple actions."""
    is_composite = document.get("exploration", {}).get("kind") == CompositeSampling.kind
    return 2 if is_composite or "initial_state" in document else 1
