"""The trainer's side of rollout workers: publishes policies, and hands the algorithm the steps that
it may use.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY, AlgorithmSpec
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import Batch, Experience
from sagemaker_rl.experience.rollout.claim import Rendezvous
from sagemaker_rl.experience.rollout.inbox import Inbox
from sagemaker_rl.experience.rollout.messages import MAX_BYTES, Codec, Steps
from sagemaker_rl.experience.rollout.store import Pointer, PolicyStore
from sagemaker_rl.experience.rollout.stream import Stream
from sagemaker_rl.experience.rollout.task import Task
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
        self._encoding = algorithm_spec.policies[DEFAULT_POLICY].encoding
        actor = self._runner.make_actor(DEFAULT_POLICY, 0)
        self._graph = WorkerGraph(self._encoding, actor, self._runner.filter)
        self._task = self._make_task(algorithm_spec, actor)
        self._store = PolicyStore(rendezvous.store, self._settings.stall_timeout_s / 2)
        # A restarted trainer goes on with its job's numbers, so what was played for its earlier
        # weights is stale.
        earlier = self._store.pointer()
        version = earlier.version if earlier and earlier.run == rendezvous.run else 0
        self._pointer = Pointer(rendezvous.run, version=version, task=self._task.to_json())
        self._published_at: dict[int, int] = {}
        """The steps at which each version that may still be used came out."""
        self.inbox = Inbox(Stream(rendezvous.server, rendezvous.run), Codec(self._task), counts)
        self._queue: list[Experience] = []
        self._has_heard = False

    def collect(self, steps: int) -> list[Batch]:
        with self._runner.faults_reported():
            is_due = steps - self._pointer.steps >= self._max_staleness // _POLICIES_IN_STALENESS
            if not self._published_at or (is_due and not self._is_synchronous):
                self._publish(steps)
            batch = self._whole_batch(steps) if self._is_synchronous else self._next_steps(steps)
        if not len(batch):
            return []
        collected = Batch({DEFAULT_POLICY: self._filtered(batch)}, len(batch))
        self._runner.count(collected)
        return [collected]

    def weights_changed(self, steps: int) -> None:
        if self._is_synchronous:
            with self._runner.faults_reported():
                self._publish(steps)

    def _make_task(self, algorithm_spec: AlgorithmSpec, actor: Actor) -> Task:
        agent = self._encoding.agent
        action = algorithm_spec.policies[DEFAULT_POLICY].actions[0]
        task = Task(
            env=algorithm_spec.creator.name,
            env_setup=algorithm_spec.env_setup,
            observation_space=agent.observation,
            action_space=agent.action,
            normalize_actions=action.normalize,
            clip_actions=action.clip,
            no_done_at_end=bool(algorithm_spec.plan.option("no_done_at_end")),
            exploration=actor.exploration.to_json(),
            output_size=self._graph.output_size,
            whole_episodes=algorithm_spec.plan.option("batch_mode") == "complete_episodes",
            batch_steps=self._wanted
            if self._is_synchronous
            else self._max_staleness // _BATCHES_IN_STALENESS,
            stream_length=_STREAM_LENGTH,
            stall_timeout_s=self._settings.stall_timeout_s,
            initial_state=actor.memory.initial.tolist() if actor.memory else (),
        )
        if not (most := Codec(task).most_steps):
            raise UserError(
                f"One step is over the limit of {MAX_BYTES // 2**20} MiB. Make the observation "
                "smaller."
            )
        return replace(task, batch_steps=min(task.batch_steps, most, _MOST_BATCH_STEPS))

    def _publish(self, steps: int) -> None:
        following = replace(self._pointer, version=self._pointer.version + 1, steps=steps)
        self._pointer = self._store.publish(following, self._graph.current())
        usable = {} if self._is_synchronous else self._published_at
        self._published_at = {
            version: at for version, at in usable.items() if steps - at <= self._max_staleness
        }
        self._published_at[following.version] = steps
        self.inbox.announce(following.version, steps, has_enough=False)

    def _whole_batch(self, steps: int) -> Experience:
        self._fill(steps, self._wanted - (steps - self._pointer.steps))
        self.inbox.announce(self._pointer.version, steps, has_enough=True)
        # Without this wait, long episodes would be left out more often than short ones.
        while self._task.whole_episodes and self.inbox.expects_more(
            self._pointer.version, _EPISODE_PATIENCE_S
        ):
            self._receive(steps)
        batch = Experience.joined(self._queue).by_episode()
        self._queue = []
        is_whole = batch.terminated | batch.truncated
        return batch.of_fragments(is_whole.nonzero()[0]) if self._task.whole_episodes else batch

    def _next_steps(self, steps: int) -> Experience:
        """Exactly one fragment's worth, so that the updates for each step are those of any other
        job.
        """
        self._fill(steps, self._wanted)
        queued = (
            Experience.joined(self._queue).by_episode() if len(self._queue) > 1 else self._queue[0]
        )
        self._queue = (
            [queued.between(self._wanted, len(queued))] if len(queued) > self._wanted else []
        )
        return queued.between(0, self._wanted)

    def _fill(self, steps: int, wanted: int) -> None:
        since = clock.awake_s()
        say_after_s = _SAY_AFTER_S
        while sum(map(len, self._queue)) < wanted:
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
        if (received := self.inbox.receive({self._pointer.version, *usable})) is None:
            return False
        message, episode_ids = received
        # An episode's score counts even if its last steps came too late to learn from.
        self._runner.checked_envs()[0].finished += map(tuple, message.finished.tolist())
        if episode_ids is not None:
            self._queue.append(self._as_experience(message, episode_ids))
        return episode_ids is not None

    def _as_experience(self, steps: Steps, episode_ids: Any) -> Experience:
        self._runner.checked_envs()[0].recent[SOLO].extend(zip(*steps.observations, strict=True))
        observations, last = map(
            self._encoding.encode_batch, (steps.observations, steps.last_observations)
        )
        return Experience(
            observations=observations,
            actions=steps.actions,
            rewards=steps.rewards,
            outputs=steps.outputs,
            lengths=steps.lengths,
            last_observations=last,
            terminated=steps.terminated,
            truncated=steps.truncated,
            episode_ids=episode_ids,
            states=steps.states,
            last_states=steps.last_states,
        )

    def _filtered(self, batch: Experience) -> Experience:
        """A synchronous batch is normalised as its policy saw it, so it counts only towards the
        next one's filter.
        """
        if (statistics := self._runner.filter) is None:
            return batch
        if not self._is_synchronous:
            statistics.add(batch.observations)
        observations, last = map(
            statistics.normalised, (batch.observations, batch.last_observations)
        )
        if self._is_synchronous:
            statistics.add(batch.observations)
        return replace(batch, observations=observations, last_observations=last)
