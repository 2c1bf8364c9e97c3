"""From a preset's graph manager to our experiment."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.compat.coach import agents, filters, leftovers
from sagemaker_rl.compat.coach.learning import Config, Learning
from sagemaker_rl.compat.coach.levels import Level
from sagemaker_rl.compat.coach.parameters import BasicRLGraphManager, Reading, as_default, kind
from sagemaker_rl.errors import UserError

_FOR_EVER = 10**10
_SHORTEST_ITERATION, _LONGEST_ITERATION = 200, 5000
_EPISODES_IN_SCORE = 10
_LIMITS = {"EnvironmentEpisodes": "episodes_total", "Time": "time_total_s"}
_REPLAYING = ("DQN", "Rainbow", "QRDQN", "NEC", "DDPG", "TD3", "SAC")
_BATCH_ALGORITHMS = {"DQN": "BCQ", "BCQ": "BCQ", "BC": "BC"}


class Translation:
    def __init__(self, manager: Any, workers: int = 1) -> None:
        if not isinstance(manager, BasicRLGraphManager):
            raise UserError(
                "The preset's `graph_manager` must be a BasicRLGraphManager or a "
                "BatchRLGraphManager."
            )
        self._manager = manager
        self._workers = workers
        self.notices: list[str] = []
        self.dataset: str | None = None
        """The file that a batch preset learns from."""
        self.random_steps = 0
        """How many it collects at random instead."""
        self.collector: Translation | None = None
        """Or the agent that collects them."""
        with _reading():
            self.level = Level.of(manager.env_params) if manager.env_params else None
            self._agent = manager.agent_params
            self.is_batch = kind(manager) == "BatchRLGraphManager"
            self._run = self._algorithm()
            self.training = self._training()
        self.notices += leftovers.notices(manager, self._run)

    def _algorithm(self) -> str:
        run = agents.ALGORITHMS.get(kind(self._agent))
        if run is None:
            raise UserError("The preset's `agent_params` must be those of one of Coach's agents.")
        self.is_batch |= run == "BC"
        if not self.is_batch and (run == "BCQ" or self.level is None):
            raise UserError("This preset needs `env_params`, or a BatchRLGraphManager.")
        if self.is_batch and run not in _BATCH_ALGORITHMS:
            raise UserError("A batch preset's agent must be DQN, DDQN, DDQN-BCQ or BC.")
        return _BATCH_ALGORITHMS[run] if self.is_batch else run

    def _training(self) -> Config:
        agent = self._agent
        level = self.level
        spaces = level.spaces if level else None
        learning = Learning(
            agent, self._run, spaces, lambda: self._heatup, self._in_steps, self._workers
        )
        own_filter = agent.input_filter
        if own_filter is None and level:
            own_filter = self._manager.env_params.default_input_filter
        config = learning.config() | filters.settings_of([own_filter, agent.pre_network_filter])
        config["metrics_num_episodes_for_smoothing"] = _EPISODES_IN_SCORE
        if level:
            config |= {"env": level.name, "env_config": dict(level.arguments)}
            config["seed"] = self._manager.env_params.seed
        if level is None or not self._manager.evaluation_steps:
            del config["metrics_num_episodes_for_smoothing"]
        training = self._from_logged_data(config) if self.is_batch else self._from_env(config)
        return {"run": self._run, **training}

    def _from_env(self, config: Config) -> Config:
        manager = self._manager
        period = self._in_steps(manager.steps_between_evaluation_periods)
        length = min(max(period or _LONGEST_ITERATION, _SHORTEST_ITERATION), _LONGEST_ITERATION)
        if self._run == "PPO":
            length = config["train_batch_size"]
        else:
            config["min_sample_timesteps_per_iteration"] = length
        if "train_batch_episodes" in config and self.level:
            length = max(length, config["train_batch_episodes"] * self.level.episode_length)
        if period and (evaluation := self._evaluation()):
            config |= evaluation | {"evaluation_interval": max(1, round(period / length))}
        pictures = manager.visualization_parameters
        if pictures.dump_gifs | pictures.dump_mp4:
            config["monitor"] = True
        budget = manager.improve_steps
        key = _LIMITS.get(kind(budget), "timesteps_total")
        limit = int(budget.num_steps) if budget else _FOR_EVER
        if limit >= _FOR_EVER:
            return {"config": config}
        if key == "timesteps_total" and self._run in _REPLAYING:
            limit += self._heatup
        return {"config": config, "stop": {key: limit}}

    def _from_logged_data(self, config: Config) -> Config:
        manager = self._manager
        if dataset := self._agent.memory.load_memory_from_file_path:
            self.dataset = dataset.filepath if kind(dataset) == "CsvDataset" else None
            if self.dataset is None:
                raise UserError("The preset's data must be a CsvDataset.")
        elif self.level is None:
            raise UserError("A batch preset needs `env_params`, or a CsvDataset in its memory.")
        elif agent := getattr(manager, "experience_generating_agent_params", None):
            schedule = manager.experience_generating_schedule_params
            self.collector = Translation(BasicRLGraphManager(agent, manager.env_params, schedule))
            as_default(schedule)  # The collector has answered for it.
        else:
            self.random_steps = self._heatup
        ratio = getattr(manager, "train_to_eval_ratio", 1.0)
        config["holdout_fraction"] = min(0.9, 1 - ratio)
        if self.level and (evaluation := self._evaluation()):
            config |= evaluation | {"evaluation_interval": 1}
        elif definition := getattr(manager, "spaces_definition", None):
            config |= _spaces_of(definition)
        epochs = int(manager.improve_steps.num_steps)
        return {"config": config, **({"stop": {"epochs": epochs}} if epochs < _FOR_EVER else {})}

    def _evaluation(self) -> Config:
        duration = self._manager.evaluation_steps
        if not duration or not duration.num_steps:
            return {}
        unit = "episodes" if kind(duration) == "EnvironmentEpisodes" else "timesteps"
        return {"evaluation_duration": int(duration.num_steps), "evaluation_duration_unit": unit}

    @functools.cached_property
    def _heatup(self) -> int:
        return self._in_steps(self._manager.heatup_steps)

    def _in_steps(self, amount: Any) -> int:
        """A pair is a memory's size in episodes."""
        if amount is None:
            return 0
        is_pair = isinstance(amount, tuple)
        count = amount[1] if is_pair else getattr(amount, "num_steps", amount)
        if not (is_pair or kind(amount) == "EnvironmentEpisodes") or not count or not self.level:
            return math.ceil(count)
        notice = (
            "Where the preset counts episodes and we count steps, an episode is taken as "
            f"{self.level.episode_length:,} steps, as under random actions."
        )
        self.notices += [notice] if notice not in self.notices else []
        return math.ceil(count * self.level.episode_length)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    was_on = Reading.is_on
    Reading.is_on = True
    try:
        yield
    finally:
        Reading.is_on = was_on


def _spaces_of(definition: Any) -> Config:
    shape = np.atleast_1d(definition.state.sub_spaces["observation"].shape).tolist()
    action = definition.action
    if kind(action) == "DiscreteActionSpace":
        actions: gymnasium.Space[Any] = gymnasium.spaces.Discrete(action.num_actions)
    else:
        actions = gymnasium.spaces.Box(
            action.low, action.high, np.atleast_1d(action.shape).tolist()
        )
    return {
        "observation_space": gymnasium.spaces.Box(-np.inf, np.inf, shape),
        "action_space": actions,
    }
