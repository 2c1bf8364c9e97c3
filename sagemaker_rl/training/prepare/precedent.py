"""How the checkpoint that a trial goes on from took its env, which its network depends on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sagemaker_rl.model import spaces
from sagemaker_rl.model.manifest import EnvSetup
from sagemaker_rl.model.spaces import Space
from sagemaker_rl.training.checkpoints.starting_point import has_encoder
from sagemaker_rl.training.checkpoints.store import Checkpoint


@dataclass(frozen=True)
class Precedent:
    setup: EnvSetup
    observation_spaces: Sequence[Space]
    masked: Mapping[str, bool]
    """By policy, whether its network applied a mask. The first release does not say."""
    flattens_images: bool
    """Whether the network gave nested images no convolutions."""

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Precedent:
        """The first release stored no description, and took every env as it came."""
        stored = checkpoint.record.description or {}
        models = stored.get("model_configs", {}).items()
        setup = EnvSetup.from_json(stored.get("env_setup", {"custom": True}))
        served = stored.get("observation_spaces", {}).values()
        return cls(
            setup=setup,
            observation_spaces=[
                spaces.space_from_json(setup.wrapped_space or own) for own in served
            ],
            masked={policy: bool(model.get("action_mask_size")) for policy, model in models},
            flattens_images=not has_encoder(checkpoint),
        )

    @property
    def key(self) -> str:
        """Equal for checkpoints that took the env alike."""
        documents = [own.to_json() for own in self.observation_spaces]
        return repr(replace(self, observation_spaces=[])) + repr(documents)

    def space_like(self, space: Space) -> Space | None:
        alike = (
            own for own in self.observation_spaces if spaces.summary(own) == spaces.summary(space)
        )
        return next(alike, None)
