"""Where a job's time went, and what to try if one part took most of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_DOMINANT_SHARE = 0.6
_HINTS = {
    "Start-up": (
        "A longer job would hardly notice it. If it is minutes, look at what making the env loads."
    ),
    "Sampling": (
        "More env runners or rollout workers, more envs for each runner, or a faster env would "
        "shorten it."
    ),
    "Learning": (
        "Fewer epochs or updates for each step, a smaller network, or a GPU would shorten it."
    ),
    "Saving": (
        "Raise `checkpoint_freq`, make the replay buffer smaller, or set "
        "`rl.launcher.saved_model` to false."
    ),
}


def summary(
    start_up_s: float, saving_s: float, trials: Sequence[Mapping[str, float]]
) -> dict[str, Any]:
    training_s = sum(trial["time_this_iter_s"] for trial in trials)
    sampling_s = sum(trial["sampling_s"] for trial in trials)
    learning_s = sum(trial["learning_s"] for trial in trials)
    seconds = {
        "Start-up": start_up_s,
        "Sampling": sampling_s,
        "Learning": learning_s,
        "Saving": saving_s,
    }
    largest = max(seconds, key=seconds.__getitem__)
    seconds["Other"] = max(0.0, training_s - sampling_s - learning_s)
    share = seconds[largest] / (sum(seconds.values()) or 1)
    hint = None
    if share >= _DOMINANT_SHARE:
        hint = f"{largest} took {share:.0%} of the time. {_HINTS[largest]}"
    return {"seconds": seconds, "hint": hint}
