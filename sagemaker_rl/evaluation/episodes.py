"""Plays episodes. Each has a seed of its own, so any process can play any of them."""

from __future__ import annotations

import copy
import functools
import hashlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs import luck
from sagemaker_rl.envs.adapter import SOLO, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_rewards
from sagemaker_rl.envs.video import VideoRecorder
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.exploring_policy import ExploringPolicy
from sagemaker_rl.evaluation.infos import InfoValues
from sagemaker_rl.evaluation.lineup import Lineup, Player
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.job.log import warn

_LONG_EPISODE_STEPS = 50_000
_LONG_EPISODE_S = 15.0


@dataclass(frozen=True)
class Series:
    """Who plays which episodes."""

    make_env: Callable[[], EnvAdapter]
    lineup: Lineup
    seed: int
    info_keys: Sequence[str] = ()
    video_dir: Path | None = None
    record_dir: Path | None = None


@dataclass(frozen=True)
class Episode:
    policy_rewards: dict[str, float]
    own_reward: float
    """Without that of scripted opponents."""
    length: int
    infos: InfoValues
    digest: bytes
    """Of its observations and rewards, which tells an episode that repeats."""
    start_digest: bytes

    @property
    def reward(self) -> float:
        return sum(self.policy_rewards.values())


class EpisodePlayer:
    """Holds an env of its own until it is closed."""

    def __init__(self, series: Series) -> None:
        self._series = series
        self._recorder: Recorder | None = None
        self._may_be_endless = True
        luck.PROCESS.seed(series.seed)
        self._adapter = series.make_env()
        self._first_video = _first_free_number(series.video_dir) if series.video_dir else 0

    def play(self, index: int) -> Episode:
        series = self._series
        adapter = self._adapter
        lineup = series.lineup
        if series.record_dir and self._recorder is None:
            self._recorder = self._open_recorder(series.record_dir)
        episode_seed = int(np.random.SeedSequence([series.seed, index]).generate_state(1)[0] >> 1)
        luck.PROCESS.seed(episode_seed)
        step = adapter.reset(episode_seed)
        video = None
        if series.video_dir:
            video = self._video
            video.start(series.video_dir / f"episode-{self._first_video + index:03d}.mp4")
        players: dict[Any, Player] = {}
        generator = np.random.default_rng([series.seed, index, 1])
        totals = dict.fromkeys(lineup.policies, 0.0)
        infos = InfoValues({key: [] for key in series.info_keys})
        digest = hashlib.sha256(_bytes_of(step.observations))
        start_digest = digest.digest()
        began = time.monotonic()
        while not step.has_ended():
            if self._may_be_endless:
                self._hint_if_long(time.monotonic() - began)
            actions = {}
            for agent in step.agents_to_act:
                if agent not in players:
                    players[agent] = lineup.new_player(adapter, agent, generator)
                actions[agent] = players[agent].act(step.observations[agent])
            # The env may change an action in place, and the recording or a rule still holds it.
            step = adapter.step(copy.deepcopy(actions))
            infos.add(step.infos.values())
            digest.update(_bytes_of((step.observations, step.rewards)))
            for agent, reward in read_rewards(adapter, step).items():
                totals[lineup.policy_of(agent)] += reward
                if self._recorder and isinstance(player := players[agent], ExploringPolicy):
                    _record(self._recorder, adapter, player, actions[agent], reward, step)
            if video:
                video.capture()
        if video:
            video.finish()
        self._may_be_endless = False
        own_reward = sum(totals[policy] for policy in lineup.model.graphs)
        return Episode(
            totals, own_reward, adapter.episode_steps, infos, digest.digest(), start_digest
        )

    def close(self) -> None:
        try:
            if self._recorder:
                self._recorder.close()
        finally:
            self._adapter.close()

    def _hint_if_long(self, seconds: float) -> None:
        steps = self._adapter.episode_steps
        if steps >= _LONG_EPISODE_STEPS or seconds >= _LONG_EPISODE_S:
            self._may_be_endless = False
            warn(
                f"no episode has ended in {steps:,} steps. If this env's episodes do not end, give "
                "--horizon STEPS, or `horizon` in Python.",
                sys.stderr,
            )

    @functools.cached_property
    def _video(self) -> VideoRecorder:
        return VideoRecorder(self._adapter)

    def _open_recorder(self, folder: Path) -> Recorder:
        if self._adapter.is_multi_agent:
            raise UserError("Only an env with a single agent can be recorded. Leave --record out.")
        entry = self._series.lineup.model.graph(None).entry
        return Recorder(folder, entry.observation_space, entry.action_space)


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, Mapping):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return b"".join(map(_bytes_of, value))
    return value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()


def _first_free_number(video_dir: Path) -> int:
    """Videos that are there already are kept."""
    numbers = (file.stem.removeprefix("episode-") for file in video_dir.glob("episode-*.mp4"))
    return 1 + max((int(number) for number in numbers if number.isdecimal()), default=-1)


def _record(
    recorder: Recorder,
    adapter: EnvAdapter,
    player: ExploringPolicy,
    action: Any,
    reward: float,
    step: Step,
) -> None:
    next_observation = read_observation(
        adapter, SOLO, player.graph.entry.observation_space, step.observations[SOLO]
    )
    recorder.add(
        player.observation,
        action,
        reward,
        any(step.terminated.values()),
        any(step.truncated.values()),
        next_observation,
        player.log_probability,
        player.probabilities,
    )
