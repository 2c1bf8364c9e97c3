"""What a model is compared with: random actions, a function of the user's, or another model."""

from __future__ import annotations

import copy
import inspect
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.errors import InputError, UserError, suggestion
from sagemaker_rl.evaluation.lineup import Lineup, Player
from sagemaker_rl.job import diagnosis, user_module
from sagemaker_rl.model import masks
from sagemaker_rl.model.loading import Model, load_model
from sagemaker_rl.model.spaces import MASK_KEY

RANDOM = "random"
_FUNCTION = re.compile(r"(?P<module>[^:]+):(?P<function>\w+)")

BaselineChoice = str | os.PathLike[str] | Callable[..., Any]


@dataclass(frozen=True)
class Baseline:
    """With neither a function nor a model, it acts at random."""

    name: str
    function: Callable[..., Any] | None = None
    model: Model | None = None

    def in_place_of(self, lineup: Lineup) -> Lineup:
        """It plays the agents of the model's networks. Scripted opponents stay."""
        if self.model:
            return Lineup(self.model, lineup.script, model_name=f"the baseline {self.name}")
        return replace(lineup, rule=self._new_player)

    def try_out(
        self, adapter: EnvAdapter, agent: Any, spaces: AgentSpaces, observation: Any
    ) -> None:
        """Raises the error that playing from this observation would."""
        random = np.random.default_rng(0)
        if self.model is None:
            player = self._new_player(adapter, agent, LegalActions(spaces), random)
        else:
            lineup = Lineup(self.model, model_name=f"the baseline {self.name}")
            player = lineup.new_player(adapter, agent, random)
        player.act(observation)

    def _new_player(
        self, adapter: EnvAdapter, agent: Any, legal: LegalActions, random: np.random.Generator
    ) -> Player:
        if self.function is None:
            return _RandomPlayer(legal, random)
        return _FunctionPlayer(self.name, self.function, adapter, agent, legal)


def find_baseline(choice: BaselineChoice) -> Baseline:
    if callable(choice):
        return Baseline(getattr(choice, "__name__", type(choice).__name__), choice)
    name = os.fspath(choice)
    if choice == RANDOM:
        return Baseline(name)
    if name.endswith(".py"):
        raise UserError(f"The baseline '{name}' names no function. Give it as {name}:FUNCTION.")
    if name.startswith("s3://") or os.path.exists(name):
        return Baseline(name, model=load_model(name))
    match = _FUNCTION.fullmatch(name)
    if match is None:
        raise UserError(
            f"Unknown baseline '{name}'. Give `{RANDOM}`, MODULE:FUNCTION such as "
            "rules.py:reorder, or the path of a model."
        )
    with ExitsAsFaults():
        module = user_module.import_users(match["module"])
    if module is None:
        raise UserError(f"Unknown baseline '{name}': there is no '{match['module']}' to import.")
    function = getattr(module, match["function"], None)
    if not callable(function):
        hint = suggestion(match["function"], user_module.public_names(module))
        raise UserError(
            f"Unknown baseline '{name}': {match['module']} has no function "
            f"'{match['function']}'. {hint}"
        )
    return Baseline(name, function)


@dataclass(frozen=True)
class _RandomPlayer:
    legal: LegalActions
    random: np.random.Generator

    def act(self, observation: Any) -> Any:
        return self.legal.draw(observation, self.random)


class _FunctionPlayer:
    """Plays one agent for one episode."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        adapter: EnvAdapter,
        agent: Any,
        legal: LegalActions,
    ) -> None:
        self._name = name
        self._adapter = adapter
        self._agent = agent
        self._legal = legal
        # A class is for a rule that remembers, so each episode gets an instance of its own.
        self._function = self._call(function) if isinstance(function, type) else function
        parameters = self._call(inspect.signature, self._function).parameters
        self._keywords = {"agent": agent} if "agent" in parameters else {}
        self._takes_mask = MASK_KEY in parameters and masks.is_added(legal.observation_space)

    def act(self, observation: Any) -> Any:
        # The function might change it, and the env may still hold it.
        given = copy.deepcopy(observation)
        keywords = self._keywords | ({MASK_KEY: given[MASK_KEY]} if self._takes_mask else {})
        given = masks.own_observation(self._legal.observation_space, given)
        try:
            return self._checked(observation, self._call(self._function, given, **keywords))
        except UserError as error:
            raise UserError(f"{error} The observation was {observation!r:.300}.") from None

    def _checked(self, observation: Any, action: Any) -> Any:
        try:
            return self._legal.checked(observation, action)
        except InputError as error:
            raise UserError(
                f"The baseline {self._name} played an illegal action {self._where()}: {error}"
            ) from None

    def _call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (Exception, SystemExit) as error:
            raise UserError(
                f"The baseline {self._name} failed {self._where()}: {diagnosis.headline(error)}. "
                "It must take the env's observation, and return an action."
            ) from None

    def _where(self) -> str:
        whose = f"for the agent {self._agent!r} " if self._adapter.is_multi_agent else ""
        return f"{whose}at step {self._adapter.episode_steps + 1} of an episode"
