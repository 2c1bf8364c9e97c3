"""Trains one trial's algorithm, iteration by iteration, and keeps its checkpoints."""

from __future__ import annotations

import contextlib
import functools
import math
import pickle
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tree
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME

from sagemaker_rl.algorithms.rllib import results
from sagemaker_rl.algorithms.rllib.episode_window import EpisodeWindow
from sagemaker_rl.algorithms.rllib.time_split import TimeSplit
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_algorithm, build_config
from sagemaker_rl.cluster import heartbeat, interruption
from sagemaker_rl.config import stop
from sagemaker_rl.config.schema import CONFIG, LAUNCHER, TRAINING
from sagemaker_rl.errors import NotFiniteFault, UserError, suggestion
from sagemaker_rl.export.reference_runner import recording_by_policy
from sagemaker_rl.job.log import warn
from sagemaker_rl.training.checkpoints import (
    algorithm_state,
    league_file,
    ranking,
    replay_file,
    reward_scale_file,
    setting_changes,
)
from sagemaker_rl.training.checkpoints.description import describe, description_of, with_lineage
from sagemaker_rl.training.checkpoints.store import OBSERVATIONS, REPLAY_BUFFER, Checkpoint, Record
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials import time_budget
from sagemaker_rl.training.trials.troubles import Trouble, Troubles

_RECORDING_WAIT_S = 3.0
_RECORDING_ITERATIONS = (1, 2, 4, 8)


class _OnResult(RLlibCallback):
    def __init__(self, function: Callable[[dict[str, Any]], None]) -> None:
        self._function = function

    def on_train_result(self, *, result: dict[str, Any], **_: Any) -> None:
        self._function(result)


class Trainer:
    def __init__(self, spec: TrialSpec, tune_storage: Any = None) -> None:
        self.spec = spec
        self._plan = spec.plan
        self._store = spec.store
        self.saved = self._store.recover()
        self._start = start = self.saved or spec.restore
        self._extra_keys = [
            *self._plan.limits,
            *([self._plan.score.key] if self._plan.score else []),
        ]
        self.row = results.metrics_row({"time_total_s": 0.0}, {}, [])
        if start:
            self.row |= spec.results_of(start)
        self._recording = spec.recording
        self._has_warned = False
        self._troubles = Troubles(spec.algorithm_spec, spec.history())
        self._iterations_run = 0
        self._saved_at = time.monotonic()
        self._owes_replay_buffer = False
        self._top = self._store.top(self._plan.score) if self._plan.score else None
        self._evaluation_returns: list[float] = []
        is_same_env = start is not None and not setting_changes.in_problem(
            start.record.settings, spec.settings
        )
        replay_source = self._replay_source() if is_same_env else None

        steps = self.row["timesteps_total"]
        config = build_config(spec.algorithm_spec, spec.video_dir, steps_at_start=steps)
        if (
            start
            and not replay_source
            and hasattr(config, "num_steps_sampled_before_learning_starts")
        ):
            # The buffer starts empty, and learning from its first few steps would wreck the policy.
            config.num_steps_sampled_before_learning_starts += self.row["timesteps_total"]
        self._steps_per_iteration = config.min_sample_timesteps_per_iteration
        self.algorithm = build_algorithm(spec.algorithm_spec, config, tune_storage)
        if config.seed is not None and self.algorithm.local_replay_buffer is not None:
            # RLlib leaves the buffer's generator unseeded.
            self.algorithm.local_replay_buffer.rng = np.random.default_rng(
                [config.seed, self.row["timesteps_total"]]
            )
        self.algorithm.plays_more_episodes = self._ranks_by_evaluation and not (
            self._plan.is_set_by_user(*CONFIG, "evaluation_duration") or spec.logged_data
        )
        self._time_split = TimeSplit(self.algorithm)
        window = self._plan.option("metrics_num_episodes_for_smoothing")
        recent_episodes = start.record.recent_episodes if start and is_same_env else ()
        self._window = EpisodeWindow(window, recent_episodes)
        # First in line, so that the user's callbacks see the same scores as the stop rule.
        self.algorithm.callbacks.insert(0, _OnResult(self._window.update))
        if start:
            league_file.restore(self.algorithm, start, is_same_env)
            self.algorithm.load_checkpoint(str(start.folder))
            recorded = start.recording(spec.recording)
            self._recording = {
                name: recorded.get(name, own) for name, own in spec.recording.items()
            }
        if start and is_same_env and self._plan.option("normalize_rewards"):
            reward_scale_file.restore(self.algorithm, start.folder)
        if replay_source:
            replay_file.restore(self.algorithm, replay_source.folder / REPLAY_BUFFER)
        if spec.logged_data:
            from sagemaker_rl.training.sources.logged_feed import LoggedFeed

            self.algorithm.data = LoggedFeed(spec.algorithm_spec, spec.logged_data, self.algorithm)
        self._feed = None
        if spec.rendezvous:
            # Only now, since ONNX and Redis take a while to import.
            from sagemaker_rl.training.sources.worker_feed import WorkerFeed

            self._feed = WorkerFeed(
                spec.algorithm_spec, spec.rendezvous, self.algorithm, self.row.get("rollouts", {})
            )
            self.algorithm.feed = self._feed

    def _replay_source(self) -> Checkpoint | None:
        """The checkpoint whose replay buffer training goes on with.

        An older one's is better than none.
        """
        if self.saved is None:
            start = self._start
            if start and start.has_replay_buffer and (damage := start.replay_damage()):
                print(f"The replay buffer starts empty, because in {start.folder} {damage}.")
                return None
            return start if start and start.has_replay_buffer else None
        source = self._store.with_replay_buffer(on_skip=print)
        if source and setting_changes.in_problem(source.record.settings, self.spec.settings):
            source = None
        if source and source.iteration != self.saved.iteration:
            print(f"The replay buffer is that of iteration {source.iteration}.")
        elif not source and self._plan.algorithm.fills_a_buffer_first:
            print(
                "No replay buffer is left, so it is filled for `learning_starts` steps before "
                "learning goes on."
            )
        return source

    def iterate(self) -> dict[str, Any] | None:
        """Runs one iteration, or the part of it before a stop request.

        Returns RLlib's result, if it did any work.
        """
        started = time.monotonic()
        algorithm = self.algorithm
        result = None
        try:
            with interruption.allowed():
                self._end_on_budget()
                algorithm.steps_at_iteration_start = self.row["timesteps_total"]
                # While a dead worker is being replaced, RLlib returns iterations in which nothing
                # happened.
                while result is None or self._steps_sampled() == self.row["timesteps_total"]:
                    interruption.safe_point()
                    algorithm._iteration = self.row["training_iteration"]
                    algorithm._time_total = self.row["time_total_s"]
                    result = algorithm.train()
        except KeyboardInterrupt:
            return self.close_broken_iteration(time.monotonic() - started)
        self._record(result, time.monotonic() - started)
        self._check_result_keys(result)
        self._iterations_run += 1
        if self._iterations_run in _RECORDING_ITERATIONS and not interruption.is_requested():
            # Now, because a job that is stopped or broken cannot ask its workers.
            self._refresh_recording(ask_workers=True)
        return dict(result)

    def close_broken_iteration(self, seconds: float) -> dict[str, Any] | None:
        """Steps that have been counted and learned from make a short iteration of their own."""
        if self._steps_sampled() == self.row["timesteps_total"]:
            return None
        result = {
            **self.algorithm.metrics.compile(),
            NUM_ENV_STEPS_SAMPLED_LIFETIME: self._steps_sampled(),
        }
        result.pop("evaluation", None)  # It is that of earlier weights.
        self._window.update(result)
        self._record(result, seconds)
        return result

    def new_troubles(self) -> list[Trouble]:
        """Call it once for each iteration."""
        return self._troubles.new_in(self.row, self._recording)

    @property
    def is_finished(self) -> bool:
        """For good, or for this generation of a population."""
        return bool(stop.reached(self._plan.limits, self.row)) or self.spec.ends_generation(
            self.row
        )

    @property
    def is_checkpoint_due(self) -> bool:
        every = self._plan.get(*TRAINING, "checkpoint_freq")
        timed = every or self._plan.is_set_by_user(*LAUNCHER, "checkpoint_interval_s")
        interval_s = (self._plan.launcher.checkpoint_interval_s if timed else 0) or math.inf
        return bool(every and self.row["training_iteration"] % every == 0) or (
            time.monotonic() - self._saved_at >= interval_s
        )

    @property
    def _ranks_by_evaluation(self) -> bool:
        return self._plan.trial_score.key == stop.EVALUATION_SCORE

    @property
    def _has_top_score(self) -> bool:
        score = self._plan.score
        if score is None or self.row.get(score.key) is None:
            return False
        present = self.spec.settings
        rank = ranking.rank(score, self.row, present, present).without_tie_break
        return self._top is None or rank > self._top.rank(score, self.spec).without_tie_break

    @property
    def _may_be_published(self) -> bool:
        if self._has_top_score or not (self._top and self._ranks_by_evaluation):
            return self._has_top_score
        top = self._top.record.evaluation_returns
        return not ranking.is_clearly_worse(self._plan.trial_score, self._evaluation_returns, top)

    def save_if_due(self) -> None:
        if self.is_finished or self.is_checkpoint_due:
            self.save()
        elif self._may_be_published:
            self.save(only_weights=True)

    def save(self, ask_workers: bool = True, only_weights: bool = False) -> Checkpoint:
        """Workers must not be asked for anything if they may be busy or stuck.

        `only_weights` is for a best score, which may come at every iteration, while a replay buffer
        may be gigabytes.
        """
        heartbeat.beat.other_work += 1
        saved = self.saved
        if saved is None or saved.iteration != self.row["training_iteration"]:
            self._check_weights()
            self._refresh_recording(ask_workers)
            saved = self._store.save(
                self._next_record(), functools.partial(self._write, only_weights)
            )
            self._owes_replay_buffer = (
                only_weights and self.algorithm.local_replay_buffer is not None
            )
        elif self._owes_replay_buffer and not only_weights:
            saved = self._store.add_replay_buffer(
                saved, functools.partial(replay_file.save, self.algorithm)
            )
            self._owes_replay_buffer = False
        else:
            return saved
        self.saved = saved
        self._store.prune(self._plan.get(*TRAINING, "keep_checkpoints_num"), self._plan.score)
        if self._has_top_score:
            self._top = saved
        if not self._owes_replay_buffer:
            self._saved_at = time.monotonic()
        heartbeat.beat.other_work += 1
        return saved

    def _next_record(self) -> Record:
        spec = self.spec
        start = self._start.record if self._start else None
        if start and start.metrics["training_iteration"] == self.row["training_iteration"]:
            # These are still the earlier job's weights.
            description = asdict(description_of(start, spec.algorithm_spec))
            return replace(
                start, network=spec.network, description=description, identity=spec.identity
            )
        lineage = dict(self.algorithm.lineage) if self.algorithm.has_changed_policies else None
        description = asdict(describe(with_lineage(spec.algorithm_spec, lineage), start))
        return Record(
            metrics=self.row,
            settings=spec.settings,
            network=spec.network,
            recent_episodes=self._window.episodes,
            description=description,
            identity=spec.identity,
            lineage=lineage,
            evaluation_returns=self._evaluation_returns,
        )

    def _write(self, only_weights: bool, folder: Path) -> None:
        self.algorithm._iteration = self.row["training_iteration"]
        algorithm_state.save(self.algorithm, folder)
        league_file.save(self.algorithm, folder)
        if self._plan.option("normalize_rewards"):
            reward_scale_file.save(self.algorithm, folder)
        recording = {name: self._recording[own] for name, own in self.algorithm.lineage.items()}
        (folder / OBSERVATIONS).write_bytes(pickle.dumps(recording))
        if self.algorithm.local_replay_buffer is not None and not only_weights:
            replay_file.save(self.algorithm, folder / REPLAY_BUFFER)

    def _record(self, result: dict[str, Any], seconds: float) -> None:
        counters = {
            "training_iteration": self.row["training_iteration"] + 1,
            "time_total_s": self.row["time_total_s"] + seconds,
        }
        every = self._plan.option("evaluation_interval")
        if not every or counters["training_iteration"] % every:
            result.pop("evaluation", None)  # RLlib repeats the last one.
        row = results.metrics_row({**result, **counters}, self.row, self._extra_keys)
        is_evaluated = row.get(stop.EVALUATION_SCORE) is not None
        self._evaluation_returns = self.algorithm.evaluation_returns if is_evaluated else []
        if self._plan.algorithm.built_in == "PPO" and row["num_steps_trained"]:
            # RLlib counts a step again in each epoch.
            row["num_steps_trained"] = row["timesteps_total"]
        is_fast = self.spec.algorithm_spec.is_fast
        timers = results.flat_numbers(result.get("timers", {})) if is_fast else {}
        self.row = row | {
            "trial": self.spec.index,
            "time_this_iter_s": seconds,
            **self._time_split.take(timers),
            "steps_per_s": (row["timesteps_total"] - self.row["timesteps_total"]) / seconds,
            "trainer_memory_mb": psutil.Process().memory_info().rss / 2**20,
            "timestamp": time.time(),
        }
        if self.spec.clock_origin is not None:
            self.row[time_budget.SPENT_KEY] = self.row["timestamp"] - self.spec.clock_origin
        if self._feed:
            self.row["rollouts"] = self._feed.inbox.figures
        self._store.append_history(self.row)

    def _steps_sampled(self) -> int:
        return int(
            self.algorithm.metrics.peek(
                (ENV_RUNNER_RESULTS, NUM_ENV_STEPS_SAMPLED_LIFETIME), default=0
            )
        )

    def _end_on_budget(self) -> None:
        """Shortens the last iteration, where RLlib would otherwise run past a budget of steps."""
        budget = self._plan.limits.get("timesteps_total", math.inf)
        if self.spec.logged_data and (epochs := self._plan.limits.get("epochs")):
            budget = min(budget, epochs * self.algorithm.data.steps_in_epoch)
        left = budget - self.row["timesteps_total"]
        if 0 < left < self._steps_per_iteration:
            vars(self.algorithm.config)["min_sample_timesteps_per_iteration"] = math.ceil(left)

    def _check_weights(self) -> None:
        state = self.algorithm.learner_group.get_state(components="learner/rl_module")["learner"][
            "rl_module"
        ]
        for path, weights in tree.flatten_with_path(state):
            if (
                isinstance(weights, np.ndarray)
                and weights.dtype.kind == "f"
                and np.isnan(weights).any()
            ):
                raise NotFiniteFault(
                    f"The learner's weights {'/'.join(map(str, path))} became NaN by step "
                    f"{self.row['timesteps_total']}. Lower `lr`, or set `grad_clip`."
                )

    def _refresh_recording(self, ask_workers: bool) -> None:
        group = self.algorithm.env_runner_group
        by_agent = None
        if group.num_remote_workers() == 0:
            by_agent = group.local_env_runner.recent_observations()
        elif ask_workers:
            with contextlib.suppress(IndexError):
                by_agent = group.foreach_env_runner(
                    lambda runner: runner.recent_observations(),
                    local_env_runner=False,
                    remote_worker_ids=group.healthy_worker_ids()[:1],
                    timeout_seconds=_RECORDING_WAIT_S,
                )[0]
        if by_agent:
            fresh = recording_by_policy(self.spec.algorithm_spec, by_agent)
            self._recording = {
                policy: max(fresh[policy], old, key=len) for policy, old in self._recording.items()
            }

    def _check_result_keys(self, result: dict[str, Any]) -> None:
        """Tune would warn once about a stop key that is never reported, and then train for ever."""
        missing = [
            key
            for key in self._extra_keys
            if self.row.get(key) is None and key not in stop.RESULT_PATHS
        ]
        if "evaluation" not in result:
            missing = [key for key in missing if not key.startswith(results.EVALUATION_PREFIX)]
        if not missing or not self.row["episodes_total"] or not self.row["learners"]:
            return
        reported = {key: value for key, value in result.items() if key != "config"}
        names = [*results.flat_numbers(reported), *self.row["custom_metrics"]]
        names += [key for key, value in self.row.items() if value is not None]
        message = (
            f"No result named '{missing[0]}' has been reported. {suggestion(missing[0], names)}"
        )
        if missing[0].startswith("learners/"):
            raise UserError(message)
        if not self._has_warned:
            self._has_warned = True
            warn(f"{message} It cannot stop training or rank checkpoints until it appears.")
