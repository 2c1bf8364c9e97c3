"""Makes the data of a batch preset that has an env and no file."""

from __future__ import annotations

import functools
import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.compat.coach.levels import Level
from sagemaker_rl.compat.coach.translation import Translation
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.trials.trainer import Trainer

DEFAULT_STEPS = 10_000
"""For a preset that does not say how many."""


class _Recorded(gymnasium.Env[Any, Any]):
    def __init__(self, level: Level, log_probability: float | None = None) -> None:
        self.observation_space = to_gymnasium(level.spaces.observation)
        self.action_space = to_gymnasium(level.spaces.action)
        self.recorder: Recorder | None = None
        self._adapter = level.make()
        self._space = level.spaces.observation
        self._log_probability = log_probability

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation = self._adapter.reset(seed=seed).observations[SOLO]
        self._seen = spaces.read(self._space, observation)
        return observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self._adapter.play(action)
        before, self._seen = self._seen, spaces.read(self._space, observation)
        if self.recorder:
            outcome = (reward, terminated, truncated, self._seen)
            self.recorder.add(before, action, *outcome, self._log_probability, None)
        return observation, reward, terminated, truncated, {}


def collect(folder: Path, level: Level, steps: int, collector: Translation | None) -> None:
    """The folder appears only once it is whole, so a job that resumes can trust it."""
    partial = folder.with_name(f".{folder.name}")
    shutil.rmtree(partial, ignore_errors=True)
    recorder = Recorder(partial, level.spaces.observation, level.spaces.action)
    if collector:
        _by_agent(recorder, level, collector.training)
    else:
        _at_random(recorder, level, steps)
    recorder.close()
    partial.rename(folder)


def _at_random(recorder: Recorder, level: Level, steps: int) -> None:
    print(f"Collecting {steps:,} steps with random actions.", flush=True)
    action = level.spaces.action
    is_choice = isinstance(action, Leaf) and action.kind == "discrete"
    env = _Recorded(level, -math.log(spaces.leaves(action)[0][1].counts[0]) if is_choice else None)
    env.recorder = recorder
    legal = LegalActions(level.spaces)
    random = np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(legal.draw(observation, random))
        if terminated or truncated:
            observation, _ = env.reset()


def _by_agent(recorder: Recorder, level: Level, training: Mapping[str, Any]) -> None:
    if "stop" not in training:
        raise UserError("The preset's experience generating schedule needs `improve_steps`.")
    print(f"Collecting steps with {training['run']}, until {training['stop']}.", flush=True)
    config = {
        key: value
        for key, value in training["config"].items()
        if not key.startswith(("evaluation_", "env", "monitor"))
    }
    experiment = {**training, "env": functools.partial(_Recorded, level), "config": config}
    with tempfile.TemporaryDirectory() as scratch:
        preflight = Preflight(Room(1, 0), Path(scratch), Path(scratch))
        spec = preflight.check(0, make_plan({"training": experiment}, {}, 1), None)
        trainer = Trainer(spec, None)
        (checked,) = trainer.algorithm.env_runner.checked_envs()
        checked.adapter.env.recorder = recorder
        while not trainer.is_finished:
            if trainer.iterate() is None:
                raise KeyboardInterrupt
        trainer.algorithm.stop()
