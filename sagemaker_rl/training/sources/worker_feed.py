"""The trainer's side of rollout workers: publishes policies, and hands the algorithm the steps that
it may use.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec, PolicyDesign
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import Array, Batch, Experience
from sagemaker_rl.experience.lanes.agents import FinishedGame
from sagemaker_rl.experience.rollout.claim import Rendezvous
from sagemaker_rl.experience.rollout.inbox import Inbox
from sagemaker_rl.experience.rollout.messages import MAX_BYTES, UNKNOWN_AGENT, Codec, Steps
from sagemaker_rl.experience.rollout.store import Pointer, PolicyStore, pack_graphs
from sagemaker_rl.experience.rollout.stream import Stream
from sagemaker_rl.experience.rollout.task import PolicyTask, Task
from sagemaker_rl.export.worker_graph import WorkerGraph
from sagemaker_rl.job import clock
from sagemaker_rl.training.sources.worker_checks import is_synchronous

_MOST_BATCH_STEPS = 100
_STREAM_LENGTH = 12
_MAX_STALENESS_STEPS = 1000
_POLICIES_IN_STALENESS, _BATCHES_IN_STALENESS = 4, 32
"""With the stream's length, these keep a batch well inside the limit unless its worker is far
behind.
"""
_EPISODE_PATIENCE_S = 30
"""How long a silent worker may hold up a batch of whole episodes."""
_LAST_WORDS_S = 2
"""A stuck worker has the same limit, and must have the time to say where it is stuck."""
_SAY_AFTER_S = 10.0
_SAY_EVERY_S = 60.0


class WorkerFeed:
    def __init__(
        self,
        algorithm_spec: AlgorithmSpec,
        rendezvous: Rendezvous,
        algorithm: Any,
        counts: Mapping[str, int],
    ) -> None:
        """Takes the algorithm with its weights restored, and the `counts` that it was
        saved with.
        """
        plan = algorithm_spec.plan
        config = algorithm.config
        self._runner = algorithm.env_runner
        self._settings = plan.launcher
        self._is_synchronous = is_synchronous(plan)
        self._max_staleness = self._settings.max_staleness_steps or _MAX_STALENESS_STEPS
        self._wanted = (
            config.total_train_batch_size
            if self._is_synchronous
            else config.get_rollout_fragment_length()
        )
        self._unit = config.count_steps_by
        self._spec = algorithm_spec
        self._graphs: dict[str, WorkerGraph] = {}
        policies = {}
        for name, design in algorithm_spec.policies.items():
            actor = self._runner.make_actor(name, 0)
            self._graphs[name] = WorkerGraph(name, design.encoding, actor, self._runner.filter)
            policies[name] = _policy_task(design, actor, self._graphs[name])
        self._task = self._make_task(policies, rendezvous)
        self._store = PolicyStore(rendezvous.store, self._settings.stall_timeout_s / 2)
        # A restarted trainer goes on with its job's numbers, so what was played for its earlier
        # weights is stale.
        earlier = self._store.pointer()
        version = earlier.version if earlier and earlier.run == rendezvous.run else 0
        self._pointer = Pointer(rendezvous.run, version=version, task=self._task.to_json())
        self._published_at: dict[int, int] = {}
        """The steps at which each version that may still be used came out."""
        self.inbox = Inbox(Stream(rendezvous.server, rendezvous.run), Codec(self._task), counts)
        self._queue: list[Batch] = []
        self._taken = 0
        """How much of a synchronous batch has been handed on."""
        self._has_heard = False

    def collect(self, steps: int) -> list[Batch]:
        with self._runner.faults_reported():
            is_due = steps - self._pointer.steps >= self._max_staleness // _POLICIES_IN_STALENESS
            if not self._published_at or (is_due and not self._is_synchronous):
                self._publish(steps)
            batch = self._whole_batch(steps) if self._is_synchronous else self._next_steps(steps)
        if not batch.env_steps:
            return []
        self._taken += batch.size(self._unit)
        filtered = {name: self._filtered(name, own) for name, own in batch.by_policy.items()}
        collected = Batch(filtered, batch.env_steps)
        self._runner.count(collected)
        return [collected]

    def weights_changed(self, steps: int) -> None:
        if self._is_synchronous:
            with self._runner.faults_reported():
                self._publish(steps)

    def _make_task(self, policies: Mapping[str, PolicyTask], rendezvous: Rendezvous) -> Task:
        task = Task(
            env=self._spec.creator.name,
            env_setup=self._spec.env_setup,
            policies=policies,
            no_done_at_end=bool(self._spec.plan.option("no_done_at_end")),
            whole_episodes=self._spec.plan.option("batch_mode") == "complete_episodes",
            batch_steps=self._wanted
            if self._is_synchronous
            else self._max_staleness // _BATCHES_IN_STALENESS,
            stream_length=_STREAM_LENGTH,
            stall_timeout_s=self._settings.stall_timeout_s,
            hyperparameters=rendezvous.hyperparameters,
        )
        if not (most := Codec(task).most_steps):
            raise UserError(
                f"One step is over the limit of {MAX_BYTES // 2**20} MiB. Make the observation "
                "smaller."
            )
        return replace(task, batch_steps=min(task.batch_steps, most, _MOST_BATCH_STEPS))

    def _publish(self, steps: int) -> None:
        if self._runner.modules.keys() != self._graphs.keys():
            raise UserError(
                "A callback has added or removed a policy, which rollout workers cannot follow. "
                "Train this job without them."
            )
        self._taken = 0
        graphs = [graph.current() for graph in self._graphs.values()]
        content = pack_graphs(graphs) if self._task.is_multi_agent else graphs[0]
        following = replace(self._pointer, version=self._pointer.version + 1, steps=steps)
        self._pointer = self._store.publish(following, content)
        usable = {} if self._is_synchronous else self._published_at
        self._published_at = {
            version: at for version, at in usable.items() if steps - at <= self._max_staleness
        }
        self._published_at[following.version] = steps
        self.inbox.announce(following.version, steps, has_enough=False)

    def _whole_batch(self, steps: int) -> Batch:
        self._fill(steps, max(1, self._wanted - self._taken))
        self.inbox.announce(self._pointer.version, steps, has_enough=True)
        # Without this wait, long episodes would be left out more often than short ones.
        while self._task.whole_episodes and self.inbox.expects_more(
            self._pointer.version, _EPISODE_PATIENCE_S
        ):
            self._receive(steps)
        batch = Batch.joined(self._queue).by_episode()
        self._queue = []
        return _only_whole_episodes(batch) if self._task.whole_episodes else batch

    def _next_steps(self, steps: int) -> Batch:
        """Exactly one fragment's worth, so that the updates for each step are those of any other
        job.
        """
        self._fill(steps, self._wanted)
        queued = Batch.joined(self._queue).by_episode() if len(self._queue) > 1 else self._queue[0]
        batch, rest = queued.split(-(-self._wanted * queued.env_steps // queued.size(self._unit)))
        self._queue = [rest] if rest.env_steps else []
        return batch

    def _fill(self, steps: int, wanted: int) -> None:
        since = clock.awake_s()
        say_after_s = _SAY_AFTER_S
        while sum(batch.size(self._unit) for batch in self._queue) < wanted:
            self.inbox.announce(self._pointer.version, steps, has_enough=False)
            if self._receive(steps):
                since = clock.awake_s()
                say_after_s = _SAY_AFTER_S
                self._has_heard = True
            setting = "stall_timeout_s" if self._has_heard else "startup_timeout_s"
            waited_s = clock.awake_s() - since
            limit_s = getattr(self._settings, setting)
            if waited_s > limit_s + _LAST_WORDS_S:
                raise UserError(
                    f"No rollout worker has sent usable experience for {limit_s:g} s. Start "
                    "`sagemaker-rl worker` with this job's Redis and policy store, or raise "
                    f"`rl.launcher.{setting}`.{self.inbox.trouble()}"
                )
            if waited_s > say_after_s:
                say_after_s += _SAY_EVERY_S
                print(
                    f"Waiting for rollout workers, for at most {limit_s - waited_s:.0f} s more.",
                    flush=True,
                )

    def _receive(self, steps: int) -> bool:
        interruption.safe_point()
        heartbeat.beat.other_work += 1  # Our own deadline says more than the watchdog could.
        usable = {
            version
            for version, at in self._published_at.items()
            if steps - at <= self._max_staleness
        }
        if (message := self.inbox.receive({self._pointer.version, *usable})) is None:
            return False
        # An episode's score counts even if its last steps came too late to learn from.
        self._runner.checked_envs()[0].finished += map(tuple, message.finished.tolist())
        if message.agent_returns is not None:
            self._runner.finished_games += self._games_of(message.agent_returns)
        if message.env_steps:
            encoded = {name: self._encoded(name, own) for name, own in message.by_policy.items()}
            self._queue.append(Batch(encoded, message.env_steps))
        return bool(message.env_steps)

    def _games_of(self, agent_returns: Array) -> list[FinishedGame]:
        policies = list(self._spec.policies)
        agents = list(self._spec.agent_policies)
        games: dict[int, FinishedGame] = collections.defaultdict(lambda: FinishedGame({}, {}))
        for episode, policy, index, total in agent_returns.tolist():
            agent = object() if index == UNKNOWN_AGENT else agents[int(index)]
            games[episode].returns[agent] = total
            games[episode].policies[agent] = policies[int(policy)]
        return list(games.values())

    def _encoded(self, policy: str, steps: Steps) -> Experience:
        agent = next(agent for agent, own in self._spec.agent_policies.items() if own == policy)
        self._runner.checked_envs()[0].recent[agent].extend(zip(*steps.observations, strict=True))
        encoding = self._spec.policies[policy].encoding
        columns = {own.name: getattr(steps, own.name) for own in fields(Experience)}
        for name in ("observations", "last_observations"):
            columns[name] = encoding.encode_batch(columns[name])
        return Experience(**columns)

    def _filtered(self, policy: str, batch: Experience) -> Experience:
        """A synchronous batch is normalised as its policy saw it, so it counts only towards the
        next one's filter.
        """
        if (statistics := self._runner.filter) is None:
            return batch
        if not self._is_synchronous:
            statistics.add(batch.observations, policy)
        if self._runner.config.replays_unfiltered:
            return batch
        observations = statistics.normalised(batch.observations, policy)
        last = statistics.normalised(batch.last_observations, policy)
        if self._is_synchronous:
            statistics.add(batch.observations, policy)
        return replace(batch, observations=observations, last_observations=last)


def _policy_task(design: PolicyDesign, actor: Actor, graph: WorkerGraph) -> PolicyTask:
    return PolicyTask(
        observation_space=design.encoding.agent.observation,
        action_space=design.encoding.agent.action,
        normalize_actions=design.actions[0].normalize,
        clip_actions=design.actions[0].clip,
        exploration=actor.exploration.to_json(),
        output_size=graph.output_size,
        initial_state=actor.memory.initial.tolist() if actor.memory else (),
    )


def _only_whole_episodes(batch: Batch) -> Batch:
    whole = {}
    for policy, own in batch.by_policy.items():
        if len(ended := (own.terminated | own.truncated).nonzero()[0]):
            whole[policy] = own.of_fragments(ended)
    kept = sum(map(len, whole.values()))
    return Batch(whole, -(-batch.env_steps * kept // max(1, batch.agent_steps)))
