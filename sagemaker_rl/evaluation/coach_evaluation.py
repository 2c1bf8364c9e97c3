"""What a 2019 `evaluate-coach.py` does with its graph manager."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

from sagemaker_rl.compat.coach.levels import Level
from sagemaker_rl.compat.coach.parameters import kind
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.evaluate_model import evaluate
from sagemaker_rl.model.manifest import MANIFEST


class _HasPlayedEnough(Exception):
    pass


class EvaluatingManager:
    def __init__(self, manager: Any, folder: Path) -> None:
        self._manager = manager
        self._folder = folder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def create_graph(self, task_parameters: Any = None) -> EvaluatingManager:
        return self

    def close(self) -> None:
        """`evaluate` has closed its env."""

    def evaluate(self, steps: Any) -> None:
        """Plays whole episodes, until there are as many of them or of their steps."""
        if self._manager.env_params is None:
            raise UserError("The preset has no env to evaluate in. Name one that has.")
        level = Level.of(self._manager.env_params)
        counts_steps = kind(steps) != "EnvironmentEpisodes"
        rewards: list[float] = []
        lengths: list[int] = []

        def report(reward: float, length: int) -> None:
            rewards.append(reward)
            lengths.append(length)
            print(
                f"Testing> Name=main_level/agent, Worker=0, Episode={len(rewards)}, "
                f"Total reward={reward:.2f}, Steps={sum(lengths)}, Training iteration=0",
                flush=True,
            )
            if counts_steps and sum(lengths) >= steps.num_steps:
                raise _HasPlayedEnough

        make = level.creator.make
        try:
            evaluate(
                self._model(),
                episodes=int(steps.num_steps),
                env=(lambda config: make(config)) if level.is_own_class else level.name,
                env_config=level.arguments,
                on_episode=report,
            )
        except _HasPlayedEnough:
            pass
        print(f"Mean Reward: {statistics.fmean(rewards)}", flush=True)

    def _model(self) -> Path:
        models = sorted(self._folder.rglob(MANIFEST), key=lambda path: len(path.parts))
        if not models:
            raise UserError(
                f"There is no model in {self._folder}. Give the channel `checkpoint` the folder "
                "output/data/checkpoint of a training job. Coach's own checkpoints cannot be read."
            )
        return models[0].parent
