"""From a preset's filters to our settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from sagemaker_rl.compat.coach.parameters import kind
from sagemaker_rl.errors import UserError


def settings_of(input_filters: Iterable[Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for chain in filter(None, input_filters):
        for named in (*chain.observation_filters.values(), chain.reward_filters):
            for own in named.values():
                _add(own, config)
    return config


def _add(own: Any, config: dict[str, Any]) -> None:
    name = kind(own)
    multiplier = config.get("reward_multiplier", 1.0)
    if name == "ObservationNormalizationFilter":
        config["observation_filter"] = "MeanStdFilter"
    elif name == "ObservationRGBToYFilter":
        config.setdefault("preprocess", []).append("grey")
    elif name == "ObservationRescaleToSizeFilter":
        sides = [int(side) for side in own.output_observation_space.shape[:2]]
        config.setdefault("preprocess", []).append({"resize": sides})
    elif name == "ObservationStackingFilter":
        config.setdefault("preprocess", []).append({"frame_stack": own.stack_size})
    elif name.startswith("Reward") and config.get("normalize_rewards"):
        raise UserError(f"The preset's {name} comes after its normalisation. Put it first.")
    elif name == "RewardRescaleFilter":
        config["reward_multiplier"] = multiplier * own.rescale_factor
    elif name == "RewardNormalizationFilter":
        config["normalize_rewards"] = True
    elif name == "RewardClippingFilter" and own.clipping_low == -own.clipping_high:
        # We clip before we multiply.
        config["clip_rewards"] = own.clipping_high / multiplier
    elif name != "ObservationToUInt8Filter" or (own.input_low, own.input_high) != (0, 255):
        raise UserError(
            f"The preset's {type(own).__name__} has no counterpart with these values. Do its work "
            "in the env."
        )
