"""Finds known troubles in a trial's results, and names the setting that helps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec, PolicyDesign
from sagemaker_rl.config import stop
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.export.reference_runner import Recording
from sagemaker_rl.model import spaces
from sagemaker_rl.training.prepare.reward_checks import obstacles_to_rescaling

Row = Mapping[str, Any]

_LARGE_OBSERVATION = 30.0
_SMALL_OBSERVATION = 0.003
_LEAST_OBSERVATIONS = 30
_LARGE_REWARD = 50.0
"""For a step."""
_SMALL_RETURN = 0.05
_LEAST_EPISODES = 20
_CLIPPED_ITERATIONS = 3
_EARLY_ITERATIONS = 10


@dataclass(frozen=True)
class Trouble:
    kind: str
    text: str


class Troubles:
    """Each kind is found once."""

    def __init__(self, algorithm_spec: AlgorithmSpec, history: Sequence[Row]) -> None:
        self._spec = algorithm_spec
        self._plan = algorithm_spec.plan
        self._found: set[str] = set()
        self._early: list[Row] = []
        self._latest: list[Row] = []
        self._first_score: float | None = None
        self._peak: Row | None = None
        self._recordings_seen = 0
        self._can_rescale = not any(obstacles_to_rescaling(algorithm_spec))
        for row in history:
            self._follow(row)

    def new_in(self, row: Row, recording: Recording) -> list[Trouble]:
        self._follow(row)
        candidates = [*self._in_observations(recording), *self._in_rewards(row), *self._fall(row)]
        for policy, design in self._spec.networks.items():
            candidates += [*self._in_critic(policy), *self._in_entropy(policy, design)]
        new = {own.kind: own for own in reversed(candidates) if own.kind not in self._found}
        self._found |= new.keys()
        return list(reversed(new.values()))

    def _follow(self, row: Row) -> None:
        if len(self._early) < _EARLY_ITERATIONS:
            self._early.append(row)
        self._latest = [*self._latest, row][-_CLIPPED_ITERATIONS:]
        score = row.get("episode_reward_mean")
        if score is not None and self._first_score is None:
            self._first_score = score
        if score is not None and row["episodes_total"] >= _LEAST_EPISODES:
            if self._peak is None or score > self._peak["episode_reward_mean"]:
                self._peak = row

    def _in_observations(self, recording: Recording) -> Iterator[Trouble]:
        seen = sum(map(len, recording.values()))
        if self._spec.filter_clip is not None or seen == self._recordings_seen:
            return
        self._recordings_seen = seen
        for policy, design in self._spec.networks.items():
            size = _typical_size(design, recording.get(policy, []))
            if size and not _SMALL_OBSERVATION < size < _LARGE_OBSERVATION:
                yield Trouble(
                    "observation_scale",
                    f"The largest entry of the observations is typically {size:.3g}, and a network "
                    "learns best from sizes near 1. Set `observation_filter` to MeanStdFilter, in "
                    "a new output folder.",
                )

    def _in_rewards(self, row: Row) -> Iterator[Trouble]:
        plan = self._plan
        if any(map(plan.option, ("normalize_rewards", "clip_rewards", "reward_multiplier"))):
            return
        if row.get("episode_reward_mean") is None or row["episodes_total"] < 2:
            return
        largest = max(abs(row["episode_reward_max"]), abs(row["episode_reward_min"]))
        for_a_step = abs(row["episode_reward_mean"]) / row["episode_len_mean"]
        if for_a_step > _LARGE_REWARD:
            size = f"A step earns about {for_a_step:.3g} in size"
        elif 0 < largest < _SMALL_RETURN and row["episodes_total"] >= _LEAST_EPISODES:
            size = f"No episode earns more than {largest:.3g} in size"
        else:
            return
        yield Trouble(
            "reward_scale", f"{size}, and values far from 1 are hard to learn. {self._rescale}."
        )

    def _in_critic(self, policy: str) -> Iterator[Trouble]:
        if self._plan.algorithm.built_in != "PPO" or not self._plan.option("use_critic"):
            return
        limit = self._plan.option("vf_clip_param")
        losses = _figures(self._latest, policy, "vf_loss")
        limits_errors = self._plan.option("vf_clip_by") != "change"
        if limits_errors and len(losses) == _CLIPPED_ITERATIONS and min(losses) > 0.8 * limit:
            other = "" if self._plan.option("normalize_rewards") else f"{self._rescale}, or "
            yield Trouble(
                "clipped_value_function",
                f"Most of the value function's squared errors are above `vf_clip_param`, which is "
                f"{limit:g}, so it hardly learns. {other}{'raise' if other else 'Raise'} "
                "`vf_clip_param`.",
            )
        explained = _figures(self._early, policy, "vf_explained_var")
        has_no_known_cause = not self._found & {"clipped_value_function", "reward_scale"}
        if len(explained) == _EARLY_ITERATIONS and max(explained) < 0.05 and has_no_known_cause:
            yield Trouble(
                "useless_value_function",
                f"In {_EARLY_ITERATIONS} iterations the value function has never explained 5% of "
                "the returns. If they are not mostly luck, lower `gamma`, or set `use_lstm` for "
                "what the observation does not show.",
            )

    def _in_entropy(self, policy: str, design: PolicyDesign) -> Iterator[Trouble]:
        first = _figures(self._early, policy, "entropy")[:1]
        now = _figures(self._latest, policy, "entropy")[-1:]
        row = self._latest[-1]
        spent = stop.fraction_done(self._plan.limits, row)
        is_early = row["training_iteration"] <= _EARLY_ITERATIONS if spent is None else spent < 0.25
        if not (first and now and is_early and "entropy_coeff" in self._plan.algorithm.defaults):
            return
        if reals := sum(part.leaf.size for part in design.actions if not part.is_choice):
            # The spread of each real number has shrunk to a twentieth.
            has_collapsed = first[0] - now[0] > reals * math.log(20)
        else:
            has_collapsed = first[0] > 0.1 and now[0] < 0.02 * first[0]
        if has_collapsed:
            yield Trouble(
                "collapsed_entropy",
                f"The policy's entropy fell from {first[0]:.3g} to {now[0]:.3g} early on, so it "
                "hardly explores any more. If its score is not good enough, raise `entropy_coeff` "
                "or lower `lr`.",
            )

    def _fall(self, row: Row) -> Iterator[Trouble]:
        """Only at the end, since a score often comes back."""
        peak = self._peak
        # The sum over rivals may fall as they get better.
        is_judged = not self._plan.score and not self._spec.is_multi_agent
        if not is_judged or peak is None or not stop.reached(self._plan.limits, row):
            return
        best = peak["episode_reward_mean"]
        last = row["episode_reward_mean"]
        if last is None or self._first_score is None:
            return
        # The range of a hundred episodes is about five standard deviations.
        episodes = min(
            self._plan.option("metrics_num_episodes_for_smoothing"), peak["episodes_total"]
        )
        ranges = [own["episode_reward_max"] - own["episode_reward_min"] for own in (peak, row)]
        luck = max(ranges) / math.sqrt(episodes)
        if best - last > max(luck, 0.25 * (best - self._first_score)):
            yield Trouble(
                "fallen_score",
                f"The mean reward fell from {best:.4g} at iteration {peak['training_iteration']} "
                f"to {last:.4g}, and the last policy is the one that is published. Set "
                "`checkpoint_score_attr` to publish the best, or lower `lr`.",
            )

    @property
    def _rescale(self) -> str:
        return "Set `normalize_rewards`" if self._can_rescale else "Scale the env's rewards"


def _figures(rows: Sequence[Row], policy: str, key: str) -> list[float]:
    by_row = (row.get("learners", {}).get(policy, {}) for row in rows)
    return [figures[key] for figures in by_row if key in figures]


def _typical_size(design: PolicyDesign, observations: Sequence[Any]) -> float | None:
    """The root mean square of the network's largest input. The user's own code may scale it."""
    encoding = design.encoding
    is_plain = encoding.style is Style.DEFAULT and not encoding.has_encoder
    if not is_plain or encoding.keeps_bytes or len(observations) < _LEAST_OBSERVATIONS:
        return None
    space = encoding.agent.observation
    inputs = np.array([encoding.encode(spaces.read(space, own)) for own in observations])
    inputs = inputs.reshape(len(inputs), -1)[:, : -encoding.mask_size or None]
    return float(np.sqrt(np.square(inputs, dtype=np.float64).mean(axis=0)).max(initial=0))
