"""The engine as an RLlib env runner. Validation uses RLlib's own `sample`, as evaluation may."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import zlib
from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker
from gymnasium.wrappers.vector import DictInfoToList
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.utils import metrics as names

from sagemaker_rl.algorithms.engine.actors import Actor, ScriptedActor
from sagemaker_rl.algorithms.engine.collector import Collector
from sagemaker_rl.algorithms.engine.lanes.env_copies import EnvCopies
from sagemaker_rl.algorithms.engine.lanes.episode_views import EpisodeViews
from sagemaker_rl.algorithms.engine.lanes.vector_rows import VectorRows
from sagemaker_rl.algorithms.engine.rllib_episodes import batch_of
from sagemaker_rl.algorithms.engine.waiting_env import ADVICE, WaitingEnvDetector
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.algorithms.rllib.callbacks import follows_episodes
from sagemaker_rl.algorithms.rllib.scripted import ScriptedModule
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Batch
from sagemaker_rl.experience.lanes.agents import Agents, FinishedGame, PolicyMapping
from sagemaker_rl.experience.lanes.interface import Lanes

if TYPE_CHECKING:
    from sagemaker_rl.algorithms.rllib.runners import WatchedRunner
else:
    WatchedRunner = object


def runner_class(base: type, actor_class: type[Actor]) -> type:
    """`base` is the watched runner for one agent, or that for several."""
    attributes = {"actor_class": actor_class, "__module__": __name__}
    return type(EngineRunner.__name__, (EngineRunner, base), attributes)


_OTHER_AGENTS = "other_agents"


class EngineRunner(WatchedRunner):
    actor_class: ClassVar[type[Actor]]

    def __init__(self, **arguments: Any) -> None:
        self._collector: Collector | None = None
        self._collected_envs: tuple[Any, ...] = ()
        self._actors: dict[str, Any] = {}
        self._collected_policies: set[str] = set()
        self._steps_before = 0
        self._unreported_steps = 0
        self._unreported_agent_steps: collections.Counter[str] = collections.Counter()
        self.finished_games: list[FinishedGame] = []
        """Those of several agents that have not been reported yet."""
        super().__init__(**arguments)
        is_first = (self.worker_index or 0) <= 1
        advises = is_first and self.config.env.recipe.may_advise_async
        self._detector = WaitingEnvDetector() if advises else None
        self._detected_steps = 0

    def make_env(self) -> None:
        config: Any = self.config
        if config.env.recipe.vector_mode:
            # One env holds all the copies. The config's count still sizes the fragments.
            self.config = config.copy(copy_frozen=False).env_runners(num_envs_per_env_runner=1)
        try:
            super().make_env()
        finally:
            self.config = config

    def share_weights(self, policy: str, learners_module: Any) -> None:
        """Acts from the learner's own memory from now on, so an update leaves nothing to copy."""
        theirs = learners_module.state_dict(keep_vars=True)
        for name, tensor in self.modules[policy].state_dict(keep_vars=True).items():
            tensor.data = theirs[name].data
        self._actors.pop(policy, None)

    def collect(self, steps_before: int) -> Batch:
        """One fragment of each env. `steps_before` is how many steps all runners have taken."""
        config = self.config
        self._steps_before = steps_before
        with self.faults_reported():
            # A callback may have made the envs anew, wrapped them, or removed a policy.
            envs = (self.env, *self.env.unwrapped.envs)
            has_lost_policy = not self._collected_policies <= self.modules.keys()
            if envs != self._collected_envs or has_lost_policy:
                self._collected_envs = envs
                self._collector = self._make_collector()
            self._collected_policies = set(self.modules)
            if self._collector is None:
                self.num_env_steps_sampled_lifetime = steps_before
                return self._as_replay_holds(batch_of(self.sample(), self.modules))
            length = None
            if config.batch_mode == "truncate_episodes":
                length = config.get_rollout_fragment_length(self.worker_index)
            with self._detector or contextlib.nullcontext():
                batch = self._collector.collect(length, steps_before, config.num_env_runners or 1)
        self._advise_if_env_waits(batch.env_steps)
        self.count(batch)
        return batch

    def _as_replay_holds(self, filtered: Batch) -> Batch:
        statistics = self.filter
        if not (statistics and self.config.replays_unfiltered):
            return filtered
        by_policy = dict(filtered.by_policy)
        for policy in filter(statistics.covers, by_policy):
            own = by_policy[policy]
            by_policy[policy] = replace(
                own,
                observations=statistics.restored(own.observations, policy),
                last_observations=statistics.restored(own.last_observations, policy),
            )
        return replace(filtered, by_policy=by_policy)

    def play_for_score(
        self, duration: int, unit: str, may_overrun: bool
    ) -> tuple[list[tuple[float, int]], Any]:
        is_possible = self.config.evaluates_on_engine and unit == "episodes"
        collector = self._make_collector() if is_possible else None
        if collector is None:
            return super().play_for_score(duration, unit, may_overrun)
        envs = self.checked_envs()
        with self.faults_reported():
            for _ in range(math.ceil(duration / len(envs))):
                self.count(collector.collect(None, self.num_env_steps_sampled_lifetime, 1))
        by_round = zip(*(env.finished for env in envs), strict=True)
        return list(itertools.chain(*by_round))[:duration], self.get_metrics()

    def collect_and_report(self, steps_before: int) -> tuple[Batch, Any]:
        return self.collect(steps_before), self.get_metrics()

    def count(self, batch: Batch) -> None:
        """For the next report."""
        self._unreported_steps += batch.env_steps
        for policy, experience in batch.by_policy.items():
            self._unreported_agent_steps[policy] += len(experience)

    def count_logged(self, steps: int, episodes: int) -> None:
        """Logged steps that have been learned from count as played ones do."""
        self._increase_sampled_metrics(steps, episodes)

    def get_metrics(self) -> Any:
        if self._unreported_steps:
            lengths = [length for env in self.checked_envs() for _, length in env.finished]
            if self.config.is_multi_agent:
                self._log_steps_of_agents(len(lengths))
            else:
                self._increase_sampled_metrics(self._unreported_steps, len(lengths))
            self._unreported_steps = 0
            self._unreported_agent_steps.clear()
            if lengths:
                self.metrics.log_value(names.EPISODE_LEN_MIN, min(lengths), reduce="min")
                self.metrics.log_value(names.EPISODE_LEN_MAX, max(lengths), reduce="max")
        return super().get_metrics()

    def sample(self, **arguments: Any) -> Any:
        for policy, module in self.modules.items():
            # A deterministic policy has no exploration of its own.
            if getattr(module, "actor", ...) is None:
                module.actor = self.make_actor(policy, self.num_env_steps_sampled_lifetime)
                module.actor.exploration.explores = True  # RLlib decides whether to ask it.
        return super().sample(**arguments)

    def make_actor(self, policy: str, steps_before: int) -> Actor:
        stream = None
        if self.config.seed is not None:
            # A resumed job must not draw the numbers of its first start again.
            stream = [self.config.seed, self.worker_index or 0, steps_before]
            if policy != DEFAULT_POLICY:
                stream.append(zlib.crc32(policy.encode()))
        config = multi_agent.config_of(self.config, policy)
        return self.actor_class(self.modules[policy], config, np.random.default_rng(stream))

    def _advise_if_env_waits(self, steps: int) -> None:
        self._detected_steps += steps
        if self._detector and self._detector.has_seen_enough:
            if self._detector.env_waits(self._detected_steps):
                print(ADVICE, flush=True)
            self._detector = None

    def _actor_of(self, policy: str) -> Any:
        if policy not in self._actors:
            if isinstance(module := self.modules[policy], ScriptedModule):
                self._actors[policy] = ScriptedActor(module, self.config.explore)
            else:
                self._actors[policy] = self.make_actor(policy, self._steps_before)
        return self._actors[policy]

    def _make_collector(self) -> Collector | None:
        """None where RLlib's own sampling must play, whose episodes the engine then learns from."""
        lanes = None if _is_wrapped(self.env) else self._make_lanes()
        keeps_unfiltered = self.config.replays_unfiltered
        if lanes is None and self.config.hindsight_replay and self.filter:
            raise UserError(
                "`hindsight_replay` with `observation_filter` cannot learn from envs that a "
                "callback has wrapped. Wrap the env where it is made."
            )
        if lanes is None:
            return None
        self._actors = {}
        counts_agent_steps = self.config.count_steps_by == "agent_steps"
        return Collector(lanes, self._actor_of, self.filter, counts_agent_steps, keeps_unfiltered)

    def _make_lanes(self) -> Lanes | None:
        envs = self.checked_envs()
        is_followed = any(map(follows_episodes, self._callbacks))
        if self.config.is_multi_agent:
            return None if is_followed else Agents(envs, self._seed, self._new_mapping)
        if envs[0].recipe.vector_mode:
            return VectorRows(envs[0], self._seed, self.config.batch_mode == "complete_episodes")
        if not is_followed:
            return EnvCopies(envs, self._seed, None)
        if self.module.action_space.shape is None:
            return None  # Callbacks must see a Dict or a Tuple action as one.
        return EnvCopies(envs, self._seed, EpisodeViews(self, self._actor_of))

    def _new_mapping(self) -> PolicyMapping:
        # The user's `policy_mapping_fn` may read the episode's id.
        return functools.partial(self._policy_of, episode=MultiAgentEpisode())

    def _policy_of(self, agent: Any, episode: Any) -> str:
        policy: str = self.config.policy_mapping_fn(agent, episode)
        if policy not in self.module:
            raise UserError(
                f"`policy_mapping_fn` maps the agent {agent!r} to {policy!r}, which is not a "
                "policy. Add it to `policies`."
            )
        return policy

    def _log_steps_of_agents(self, episodes: int) -> None:
        counts: dict[tuple[str, ...], int] = {
            (names.NUM_ENV_STEPS_SAMPLED,): self._unreported_steps,
            (names.NUM_EPISODES,): episodes,
        }
        for policy, steps in self._unreported_agent_steps.items():
            counts[names.NUM_MODULE_STEPS_SAMPLED, policy] = steps
        if self._collector and isinstance(agents := self._collector.lanes, Agents):
            by_agent = _of_known_agents(agents.steps, self.config.env.recipe.agents)
            agents.steps.clear()
            self.finished_games += agents.finished
            agents.finished.clear()
        else:
            by_agent = {_OTHER_AGENTS: self._unreported_agent_steps.total()}
        # RLlib ends an iteration by their sum, if steps are counted by agents.
        for agent, steps in by_agent.items():
            counts[names.NUM_AGENT_STEPS_SAMPLED, agent] = steps
        for (name, *owner), count in counts.items():
            self.metrics.log_value((name, *owner), count, reduce="sum")
            self.metrics.log_value((f"{name}_lifetime", *owner), count, reduce="lifetime_sum")
        window = self.config.metrics_num_episodes_for_smoothing
        window = max(1, -(-window // (self.config.num_env_runners or 1)))
        for game in self.finished_games[-window:]:
            self.metrics.log_dict(_returns_of(game, self.config.env.recipe.agents), window=window)
        self.finished_games.clear()


def _of_known_agents(steps: Mapping[Any, int], known: Container[Any]) -> Mapping[str, int]:
    by_agent: collections.Counter[str] = collections.Counter()
    for agent, count in steps.items():
        by_agent[str(agent) if agent in known else _OTHER_AGENTS] += count
    return by_agent


def _returns_of(game: FinishedGame, known: Container[Any]) -> Mapping[str, Mapping[str, float]]:
    """An agent that is not `known` gets no figure, since there may be no end to such ids."""
    by_policy: dict[str, float] = collections.defaultdict(float)
    for agent, policy in game.policies.items():
        by_policy[policy] += game.returns.get(agent, 0.0)
    by_agent = {str(agent): total for agent, total in game.returns.items() if agent in known}
    return {
        names.EPISODE_AGENT_RETURN_MEAN: by_agent,
        names.EPISODE_MODULE_RETURN_MEAN: dict(by_policy),
    }


def _is_wrapped(vector_env: Any) -> bool:
    """Whether it has more than the wrappers that RLlib puts on, which lanes would go round."""
    innermost = vector_env.unwrapped
    outer = vector_env.env if type(vector_env) is DictInfoToList else vector_env
    envs = innermost.envs
    if outer is not innermost:
        return True
    for env in envs:
        while type(env) in (OrderEnforcing, PassiveEnvChecker):
            env = env.env
        if env is not env.unwrapped:
            return True
    return False
