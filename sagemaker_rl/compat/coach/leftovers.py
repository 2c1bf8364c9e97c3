"""What becomes of the values of a preset that the translation has not read."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterator
from typing import Any

from sagemaker_rl.compat.coach.parameters import kind, unread
from sagemaker_rl.errors import UserError

_NO_USE = "{run} has no use for it"
_REASONS = {
    "preset_validation_params*": "it is for Coach's own tests",
    "*visualization*": "the job keeps its own logs, and writes a report",
    "*custom_reward_threshold *target_success_rate": "set `rl.training.stop` instead",
    "*distributed_coach_synchronization_type *async_training *shared_optimizer": (
        "our workers always learn in step"
    ),
    "*evaluation_epsilon *evaluation_noise": "evaluation plays the policy that is served",
    "*estimate_state_value_using_gae": "the critic always learns the returns that `lambda` gives",
    "*Filter.name *.name *clip_min *clip_max": "our filters have their own names and limits",
    "*network_wrappers.reward_model* *reward_model_num_epochs": (
        "the value estimates fit their own model"
    ),
    "*network_wrappers.imitation_model* *action_drop_method_parameters.*": (
        "BCQ models the logged policy with the layers of its Q-network"
    ),
    "*network_wrappers.v.*": "our SAC has no value network",
    "*network_wrappers.critic.* *network_wrappers.q.*": "the critic shares that with the policy",
    "*input_embedders_parameters.*": "all inputs go through the observation's layers",
    "*heads_parameters*": "our algorithm builds its own heads",
    "*spaces_definition*": "the spaces come from the data",
    "*frame_skip *observation_space_type": "Coach too takes an env's observations as they are",
    "*exploration* *heatup_steps* *evaluation_steps* *steps_between_evaluation_periods*": _NO_USE,
    "*memory *memory.max_size *is_episodic *batch_size *l2_regularization": _NO_USE,
    "*num_episodes_in_experience_replay *num_consecutive_playing_steps* *gae_lambda": _NO_USE,
    "*num_steps_between_copying_online_weights_to_target* *replace_mse_with_huber_loss": _NO_USE,
    "*softmax_temperature *policy_gradient_rescaler *gradients_clipping_method": _NO_USE,
}


def notices(graph_manager: Any, run: str) -> Iterator[str]:
    """Refuses a value that would have changed what is learned."""
    by_reason: dict[str, list[str]] = {}
    for path, value in unread(graph_manager):
        asks_for_nothing = value is None or (path.endswith(".num_steps") and not value)
        if asks_for_nothing or kind(value).startswith("No"):
            continue
        by_reason.setdefault(_reason(path).format(run=run), []).append(f"'{path}'")
    for reason, paths in by_reason.items():
        yield f"Dropped the preset's {', '.join(paths)}: {reason}."


def _reason(path: str) -> str:
    for patterns, reason in _REASONS.items():
        if any(fnmatch.fnmatchcase(path, pattern) for pattern in patterns.split()):
            return reason
    raise UserError(
        f"The preset's '{path}' has no counterpart in sagemaker_rl. Check its spelling, or leave "
        "it out. Hyperparameters under `rl.training` reach our own settings."
    )
