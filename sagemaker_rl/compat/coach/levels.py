"""A preset's env, which Coach calls its level."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.compat.coach.parameters import kind
from sagemaker_rl.envs import atari
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces, EnvAdapter
from sagemaker_rl.envs.creators import EnvConfig, EnvCreator, find_creator
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import user_module

_ATARI_FRAME_SKIP = 4
_STEPS_TO_MEASURE, _EPISODES_TO_MEASURE = 2000, 10


@dataclass(frozen=True)
class Level:
    name: str
    arguments: Mapping[str, Any]
    frame_skip: int

    @classmethod
    def of(cls, parameters: Any) -> Level:
        name = parameters.level
        if kind(name) == "SingleLevelSelection":
            if name.selected_level is None:
                raise UserError(
                    "The preset leaves its level open. Set the hyperparameter `level`, as in "
                    "level=inverted_pendulum."
                )
            name = name.levels[name.selected_level]
        level = cls(str(name), parameters.additional_simulator_parameters, parameters.frame_skip)
        if level.is_atari and level.frame_skip != _ATARI_FRAME_SKIP:
            raise UserError(f"An Atari game's `frame_skip` must be {_ATARI_FRAME_SKIP}.")
        return level

    @property
    def is_atari(self) -> bool:
        return atari.is_game(self.name)

    @property
    def is_own_class(self) -> bool:
        return ":" in self.name

    @property
    def creator(self) -> EnvCreator:
        if not self.is_own_class:
            return find_creator(self.name)
        return EnvCreator(self.name, functools.partial(_make, self.name, self.frame_skip), True)

    def make(self) -> EnvAdapter:
        return self.creator.make_adapter(EnvConfig(self.arguments))

    @functools.cached_property
    def spaces(self) -> AgentSpaces:
        adapter = self.make()
        spaces = adapter.spaces_of(SOLO)
        adapter.close()
        if spaces is None:
            raise UserError(f"The level {self.name} must be an env with a single agent.")
        return spaces

    @functools.cached_property
    def episode_length(self) -> int:
        """Under random actions, for what Coach counts in episodes and we count in steps."""
        adapter = self.make()
        legal = LegalActions(self.spaces)
        random = np.random.default_rng(0)
        lengths = [0]
        step = adapter.reset(seed=0)
        while sum(lengths) < _STEPS_TO_MEASURE and len(lengths) <= _EPISODES_TO_MEASURE:
            step = adapter.step({SOLO: legal.draw(step.observations[SOLO], random)})
            lengths[-1] += 1
            if step.has_ended():
                lengths.append(0)
                step = adapter.reset()
        adapter.close()
        # Rounded, so that a job that resumes mostly comes to the same settings.
        return int(float(f"{statistics.fmean(lengths[:-1] or lengths):.1g}"))


def _make(level: str, frame_skip: int, arguments: Mapping[str, Any]) -> Any:
    module_name, _, class_name = level.rpartition(":")
    module = user_module.import_users(module_name)
    if module is None or not hasattr(module, class_name):
        raise UserError(f"The level {level} is not there. Put its module beside the script.")
    env = getattr(module, class_name)(**arguments)
    # That is all that Coach does with it, outside Atari.
    getattr(env, "unwrapped", env).frameskip = frame_skip
    return env
