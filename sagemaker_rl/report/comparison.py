"""Sets trials side by side: within one env, at an equal budget, and with seeds as one group."""

from __future__ import annotations

import collections
import hashlib
import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sagemaker_rl.config.layer import AUTO, DEFAULT
from sagemaker_rl.report.trial_state import COMPLETE, CUT_SHORT, FAILED, NOT_STARTED, SOLVED

Trial = Mapping[str, Any]
_ENV = "rl.training.config.env"
_RUN = "rl.training.run"
_SEED = "rl.training.config.seed"
_SAME_EXPERIMENT = (_SEED, "rl.training.num_samples", "rl.training.callbacks", "rl.launcher.")
"""Settings that begin so do not change what is learned, other than by chance."""
_NEARLY = 0.05
_OVERSHOOT = 0.25
"""Trials with one budget end at different steps, by whole batches, and run at different speeds."""


def comparisons(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """One for each env. A group's `members` and `counted` index `trials`."""
    by_env: dict[str, list[int]] = collections.defaultdict(list)
    for index, trial in enumerate(trials):
        by_env[str(_value(trial, _ENV) or "")].append(index)
    return [_compare(env, {index: trials[index] for index in own}) for env, own in by_env.items()]


def _compare(env: str, trials: Mapping[int, Trial]) -> dict[str, Any]:
    by_settings: dict[str, list[int]] = collections.defaultdict(list)
    for index, trial in trials.items():
        by_settings[_id_of(trial)].append(index)
    flaws: dict[int, str] = {}
    for members in by_settings.values():
        flaws |= _flaws({index: trials[index] for index in members})
    usable = [
        [trials[index] for index in members if index not in flaws]
        for members in by_settings.values()
    ]
    budget = _budget(list(filter(None, usable)))
    first, *others = [trial["ranking"] for trial in trials.values()]
    ranking = first if all(own == first for own in others) else None
    scores = {
        index: _score_at(trial, budget, by_best=bool(ranking))
        for index, trial in trials.items()
        if index not in flaws
    }
    by_algorithm: dict[str, list[Trial]] = collections.defaultdict(list)
    for trial in trials.values():
        by_algorithm[_algorithm(trial)].append(trial)
    differing = {name: _differing(peers) for name, peers in by_algorithm.items()}
    groups = []
    for group_id, members in by_settings.items():
        algorithm = _algorithm(trials[members[0]])
        texts = _settings_that_matter(trials[members[0]])
        counted = [index for index in members if scores.get(index) is not None]
        notes = {
            index: flaws.get(index) or _note(trials[index], index in counted) for index in members
        }
        groups.append(
            {
                "id": group_id,
                "members": members,
                "counted": counted,
                "drawn": [index for index in members if index not in flaws] or members,
                "algorithm": algorithm,
                "differences": [
                    [name, texts.get(name, "default")] for name in differing[algorithm]
                ],
                "score": _mean_and_spread(scores[index] for index in counted),
                "final": _mean_and_spread(trials[index]["reward"] for index in counted or members),
                "notes": [[index, note] for index, note in notes.items() if note],
            }
        )
    sign = 1 if ranking and not ranking["higher_is_better"] else -1
    groups.sort(key=lambda group: _rank(group, sign))
    return {"env": env, "budget": budget, "ranking": ranking, "groups": groups}


def _rank(group: Mapping[str, Any], sign: int) -> float:
    return math.inf if group["score"]["mean"] is None else sign * group["score"]["mean"]


def _flaws(members: Mapping[int, Trial]) -> dict[int, str]:
    """Why some trials of one group are no samples of its settings."""
    flaws = {}
    seeds = set()
    for index, trial in sorted(members.items(), key=lambda member: -member[1]["steps"]):
        seed = json.dumps(_value(trial, _SEED))
        if trial["state"] in (FAILED, NOT_STARTED):
            flaws[index] = trial["state"]
        elif seed != "null" and seed in seeds:
            flaws[index] = f"repeats seed {seed}"
        else:
            seeds.add(seed)
    return flaws


def _budget(groups: Sequence[Sequence[Trial]]) -> float:
    """The steps that half of the groups have reached, so that no straggler sets it for all."""
    whole = [[trial for trial in group if trial["state"] != CUT_SHORT] for group in groups]
    groups = list(filter(None, whole)) or groups
    if not groups:
        return 0
    middle = statistics.median_low(max(trial["steps"] for trial in group) for group in groups)
    ends = [trial["steps"] for group in groups for trial in group if trial["state"] != SOLVED]
    return float(min([middle, *(end for end in ends if end >= (1 - _OVERSHOOT) * middle)]))


def _score_at(trial: Trial, budget: float, by_best: bool) -> float | None:
    if trial["steps"] < (1 - _NEARLY) * budget and trial["state"] != SOLVED:
        return None
    steps = math.inf if trial["steps"] <= (1 + _NEARLY) * budget else budget
    score: float | None
    score = trial["curves"].best_until(steps) if by_best else trial["curves"].reward_at(steps)
    return score


def _note(trial: Trial, is_counted: bool) -> str | None:
    if trial["state"] == COMPLETE and is_counted:
        return None
    left_out = "" if is_counted else ", not ranked"
    return f"{trial['state']} at {trial['steps']:,} steps{left_out}"


def _differing(peers: Sequence[Trial]) -> list[str]:
    """What tells one algorithm's trials apart. Other settings mostly follow from the user's."""
    texts = list(map(_settings_that_matter, peers))
    names = sorted(set().union(*texts))
    differing = [name for name in names if len({own.get(name) for own in texts}) > 1]
    given = {
        name
        for peer in peers
        for name, (_, source) in peer["settings"].items()
        if source != DEFAULT and not str(source).startswith(AUTO)
    }
    return [name for name in differing if name in given] or differing


def _id_of(trial: Trial) -> str:
    """It stays when other trials come. A trial whose settings are not known stands alone."""
    settings = sorted(_settings_that_matter(trial).items()) or trial["name"]
    return hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]


def _settings_that_matter(trial: Trial) -> dict[str, str]:
    return {
        name: json.dumps(value)
        for name, (value, _) in trial["settings"].items()
        if not name.startswith(_SAME_EXPERIMENT)
    }


def _algorithm(trial: Trial) -> str:
    return str(_value(trial, _RUN) or "")


def _value(trial: Trial, name: str) -> Any:
    return trial["settings"].get(name, [None])[0]


def _mean_and_spread(values: Iterable[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": statistics.mean(known) if known else None,
        "spread": statistics.stdev(known) if len(known) > 1 else None,
    }
