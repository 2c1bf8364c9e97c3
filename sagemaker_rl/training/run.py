"""One job from its experiment dictionary to its published model.

The launcher's hooks call these steps.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ray

from sagemaker_rl.cluster import hosts, startup
from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.export.validation import Validator
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.checkpoints import resume, setting_changes, starting_point
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials, searched_names
from sagemaker_rl.training.checkpoints.ranking import is_trained
from sagemaker_rl.training.checkpoints.s3_sync import S3Sync
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.resources import Host
from sagemaker_rl.training.hosts.shared_cluster import SharedCluster
from sagemaker_rl.training.prepare import experiment_dict
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.sweep import seed_of_draws, trial_plans
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing import model_swap
from sagemaker_rl.training.publishing.publisher import Publisher, check_room, choose_checkpoint
from sagemaker_rl.training.sources import worker_services
from sagemaker_rl.training.trials import run_trials
from sagemaker_rl.training.trials.metrics_log import MetricsLog
from sagemaker_rl.training.trials.script_runs_tune import ScriptRunsTune
from sagemaker_rl.training.trials.start_and_end_messages import introduction, why_finished
from sagemaker_rl.training.trials.watchdog import Fault

_NO_STOP_RULE = (
    "There is no stop rule, so training goes on until SIGTERM or Ctrl-C, which saves the model."
)
_RANKED_BY_TRAINING = (
    "The trials are ranked by their reward in training, where they explore. To rank the policies "
    "that would be served, set `checkpoint_score_attr` to evaluation_return_mean."
)
_IN_RAYS_CACHE = (
    "Warning: the model goes to Ray's copy of the submitted folder, which Ray may delete after "
    "the job. Set `rl.launcher.model_uri`, or an output folder that lasts."
)


class Run:
    def __init__(self, job: Job, has_own_hooks: bool) -> None:
        """`has_own_hooks` tells whether the script's code takes part in publishing."""
        self.job = job
        self._has_own_hooks = has_own_hooks
        self._checkpoint_uri: str | None = None
        self.cleanup = contextlib.ExitStack()
        self.specs: list[TrialSpec] = []
        self.is_published = False
        self._plan: Plan | None = None
        self._host: Host | None = None
        self._shared_cluster: SharedCluster | None = None
        self._storage = S3Sync(job.checkpoint_dir, job.model_dir)
        self.cleanup.callback(self._storage.close)
        self._own_launch: ScriptRunsTune | None = None
        self._publisher: Publisher | None = None
        self._rollouts: worker_services.Rollouts | None = None
        self._restore_points: dict[str, Checkpoint] = {}
        self._event_log = EventLog(job.intermediate_dir)
        self._signal = StopSignal()
        self._fault: Fault | None = None
        self._status = "completed"

    def customize(
        self, script_experiment: Any, host: Host, script_runs_tune: bool
    ) -> dict[str, Any]:
        plan = self._plan = experiment_dict.make_plan(
            script_experiment, self.job.hyperparameters, host.cpus
        )
        plan_secrets.check(plan)
        self._open_storage(plan)
        if script_runs_tune:
            if plan.launcher.uses_rollout_workers:
                raise UserError(
                    "Rollout workers need the launcher's own `launch`, and this script replaces it."
                )
            print(plan.describe(), flush=True)
            folders = (self.job.checkpoint_dir, self.job.intermediate_dir, startup.scratch_dir())
            self._take_up_earlier_work()
            earlier = EarlierTrials(self.job.checkpoint_dir, self.job.model_dir)
            self._own_launch = ScriptRunsTune(plan, host, *folders, earlier)
            self._own_launch.register()
        return self._tune_experiment(plan)

    def _open_storage(self, plan: Plan) -> None:
        (self._storage.check if self.job.is_only_checking else self._storage.open)(plan.launcher)
        if self._checkpoint_uri != plan.launcher.checkpoint_uri:
            self._checkpoint_uri = plan.launcher.checkpoint_uri
            vars(self).pop("_earlier", None)  # More checkpoints may have come.

    def restore_point(self, location: str | None) -> Checkpoint | None:
        """The checkpoint that `restore` names, or else the one in the channel `checkpoint`."""
        channel = self.job.channel_dir("checkpoint")
        if not location and not (channel.is_file() or any(channel.glob("*"))):
            return None
        location = str(location or channel)
        if location not in self._restore_points:
            checkpoint = starting_point.find_checkpoint(location, self.job.caller_dir, self.cleanup)
            self._restore_points[location] = self._restore_points[str(checkpoint.folder)] = (
                checkpoint
            )
        return self._restore_points[location]

    @property
    def is_resuming(self) -> bool:
        """Whether a single trial has checkpoints of its own, which make any restore point
        irrelevant.
        """
        plan = self._plan
        if plan is None:
            return bool(self._earlier.trials)
        is_single = plan.get(*TRAINING, "num_samples") == 1 and not plan.searched_paths
        return is_single and bool(self._earlier.matches(plan.flat_json(), ()))

    @functools.cached_property
    def _earlier(self) -> EarlierTrials:
        if not self.job.is_only_checking:
            model_swap.recover(self.job.model_dir)
        return EarlierTrials(self.job.checkpoint_dir, self.job.model_dir)

    def prepare(self, final_experiment: Any, host: Host) -> None:
        if self._plan is None:
            plan = experiment_dict.make_plan(final_experiment, {}, host.cpus)
            plan = plan.noted(
                "The script replaces `customize_experiment_config`, so no hyperparameter is "
                "applied."
            )
        else:
            plan = experiment_dict.with_changes(
                self._plan, self._tune_experiment(self._plan), final_experiment, host.cpus
            )
        self._plan = plan = plan if plan.limits or plan.stopper else plan.noted(_NO_STOP_RULE)
        plan_secrets.check(plan)
        worker_services.check(self.job, plan)
        self._open_storage(plan)
        if "/_ray_pkg_" in str(self.job.model_dir) and not plan.launcher.model_uri:
            print(_IN_RAYS_CACHE, flush=True)
        location = None if self.is_resuming else plan.get(*TRAINING, "restore")
        restore = self.restore_point(location) if location else None
        self._host = host
        self._shared_cluster = SharedCluster(host) if host.is_in_shared_cluster else None
        self.specs = self._checked_trials(plan, host, restore)
        is_sweep = len(self.specs) > 1
        if is_sweep and plan.option("evaluation_interval") and not plan.score:
            plan = plan.noted(_RANKED_BY_TRAINING)
        if is_sweep:
            print(
                plan.noted(
                    *(notice for spec in self.specs for notice in spec.plan.notices)
                ).describe()
            )
        else:
            print(self.specs[0].plan.describe())
        for spec in self.specs:
            notices = list(dict.fromkeys(spec.plan.notices))
            self._event_log.note(
                "plan", trial=spec.index, settings=spec.plan.with_sources(), notices=notices
            )
            for line in introduction(spec, plan, self._earlier):
                print(f"Trial {spec.index}: {line}" if is_sweep else line, flush=True)
        self._take_up_earlier_work()

    def _checked_trials(
        self, sweep: Plan, host: Host, restore: Checkpoint | None
    ) -> list[TrialSpec]:
        job = self.job
        earlier = self._earlier
        searched = searched_names(sweep)
        seed = seed_of_draws(sweep, job.checkpoint_dir, earlier.sweep_seed)
        plans = trial_plans(sweep, seed)
        preflight = Preflight(host, job.checkpoint_dir, job.intermediate_dir, len(plans))
        specs = []
        for index, plan in zip(earlier.assign(plans, searched), plans, strict=True):
            spec = preflight.check(index, plan, restore)
            if not job.is_only_checking:  # A check has a model folder of its own.
                earlier.check_not_shared(index, spec.settings)
            choices = setting_changes.at_or_below(plan.flat_json(), searched)
            specs.append(
                resume.joined(
                    spec, earlier.identity(index, choices, seed if searched else None), earlier
                )
            )
        check_room(specs[0], job.model_dir)
        return specs

    def _take_up_earlier_work(self) -> None:
        if self.job.is_only_checking:
            return
        log = MetricsLog(self.job.intermediate_dir)
        if not self._earlier.trials:
            log.check_is_ours()
        self._earlier.rescue_published(log.file)

    @property
    def has_work(self) -> bool:
        return not all(map(run_trials.is_finished, self.specs))

    def train(self, ray_arguments: dict[str, Any] | None, host_names: list[str]) -> None:
        """Takes None when there is no work, and then only restores the metrics."""
        self._signal.listen()
        self.cleanup.callback(self._signal.stop_listening)
        owns_ray = ray_arguments is not None and not ray.is_initialized()
        try:
            if self.specs[0].plan.launcher.uses_rollout_workers:
                self._start_rollouts()
            if owns_ray and ray_arguments is not None:
                startup.start(ray_arguments)
                self._signal.listen()
            if len(host_names) > 1:
                hosts.wait_for_hosts(
                    host_names,
                    self.specs[0].plan.launcher.startup_timeout_s,
                    self._signal.is_received,
                )
            log = MetricsLog(self.job.intermediate_dir)
            self._fault = run_trials.run_trials(
                self.specs, log, self._event_log, self._must_stop, self._fitted_to_cluster
            )
            if self._rollouts and self.has_work and (report := self._rollouts.fault):
                self._fault = Fault(report)
        except Exception as error:
            self._fault = Fault(diagnosis.report(error))
        finally:
            self._validator  # noqa: B018 (it takes seconds to start, so it does that while Ray stops)
            if owns_ray:
                ray.shutdown()
                self._signal.listen()
        if self._fault:
            self._status = "failed"
        elif self._signal.number and self.has_work:
            self._status = "interrupted"
            print(
                f"Training was interrupted by {signal.Signals(self._signal.number).name}.",
                flush=True,
            )
        else:
            self._event_log.note("trained", reason=(reason := why_finished(self.specs)))
            print(reason, flush=True)
        if self._rollouts:
            self._rollouts.end(self._status)

    def _start_rollouts(self) -> None:
        (spec,) = self.specs
        self._rollouts = worker_services.Rollouts(
            self.job, spec.plan.launcher, self.cleanup, self._signal.is_received
        )
        self.specs = [replace(spec, rendezvous=self._rollouts.rendezvous)]
        if self.has_work and not worker_services.has_worker_hosts(self.job):
            self._rollouts.start_own_workers(spec.algorithm_spec)

    def _must_stop(self) -> bool:
        return self._signal.is_received() or bool(self._rollouts and self._rollouts.fault)

    def _fitted_to_cluster(self, spec: TrialSpec) -> TrialSpec:
        if self._host is None or self._host.others is not None:
            return spec
        if self._shared_cluster:
            plan = self._shared_cluster.fit(spec.plan, self._signal.is_received)
        else:
            plan = resources.fit(
                spec.plan, resources.cluster_of(self._host, f"primary:{self.job.current_host}")
            )
        for notice in plan.notices[len(spec.plan.notices) :]:
            print(notice, flush=True)
        return replace(spec, algorithm_spec=replace(spec.algorithm_spec, plan=plan))

    @property
    def has_checkpoint(self) -> bool:
        if self._own_launch and not self.specs:
            self.specs = self._own_launch.specs()
            if self.specs:
                run_trials.rewrite_metrics(
                    self.specs, MetricsLog(self.job.intermediate_dir), only_saved=False
                )
        chosen = choose_checkpoint(self.specs) if self.specs else None
        if chosen and self._status != "completed" and not is_trained(chosen[1].record.metrics):
            # A new trial that was broken off at once must not replace a trained model.
            return not self._earlier.has_trained_model
        return chosen is not None

    @functools.cached_property
    def _validator(self) -> Validator:
        return self.cleanup.enter_context(contextlib.closing(Validator()))

    @property
    def publisher(self) -> Publisher:
        if self._publisher is None:
            chosen = choose_checkpoint(self.specs) if self.has_checkpoint else None
            if chosen is None:
                raise UserError(
                    "There is no checkpoint to publish. A script that runs Tune itself must give "
                    "it the dictionary that `customize_experiment_config` returns."
                )
            self.job.model_dir.mkdir(parents=True, exist_ok=True)
            self._publisher = Publisher(
                *chosen, self.job.model_dir, self._validator, self._has_own_hooks
            )
            self.cleanup.callback(self._publisher.close)
        return self._publisher

    def seal(self) -> None:
        publisher = self.publisher
        count = publisher.seal(self._status)
        self.is_published = True
        metrics = publisher.checkpoint.record.metrics
        trial = publisher.spec.index
        counters = {
            key: metrics[key]
            for key in ("training_iteration", "timesteps_total", "episode_reward_mean")
        }
        ranking = (
            {"ranked_by": by.key, "score": metrics.get(by.key)}
            if (by := publisher.spec.plan.score)
            else {}
        )
        seconds = time.monotonic() - publisher.began_at
        self._event_log.note(
            "published",
            trial=trial,
            seconds=seconds,
            **counters,
            **ranking,
            warnings=publisher.warnings,
        )
        for warning in publisher.warnings:
            print(f"Warning: {warning}", flush=True)
        if keys := publisher.outdated_settings:
            print(
                f"The model was trained with the earlier {', '.join(keys)}, and its files say so.",
                flush=True,
            )
        # Automatic tuning takes the last score in the log, which must be the published model's.
        reward = metrics["episode_reward_mean"]
        score = "" if reward is None else f", episode_reward_mean: {reward:.7g}"
        of_trial = f" of trial {trial}" if len(self.specs) > 1 else ""
        print(
            f"Published iteration {metrics['training_iteration']}{of_trial} "
            f"({metrics['timesteps_total']:,} steps{score}) to {self.job.model_dir}, "
            f"validated on {count} observations.",
            flush=True,
        )

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """Wraps publishing. Afterwards, ends the job as its training ended."""
        failures = [self._fault.report] if self._fault else []
        try:
            yield
        except Exception as error:
            if self._publisher:
                self._publisher.close()
            kept = f"The checkpoints are kept in {self.job.checkpoint_dir}."
            if not self.is_published and model_swap.holds_a_policy(self.job.model_dir):
                kept += f" The earlier model stays in {self.job.model_dir}."
            failures.append(
                f"The model could not be published. {diagnosis.report(error)}\n\n{kept}"
            )
        failures += self._storage.flush(
            with_model=self.is_published, in_a_hurry=self._signal.is_received()
        )
        if failures:
            raise SageMakerRLError("\n\n".join(failures))
        if self._status == "interrupted" and self._signal.number:
            has_uri = self._plan and self._plan.launcher.checkpoint_uri
            where = (
                "with the same `checkpoint_uri`"
                if has_uri
                else f"on the same folder, {self.job.base_dir}"
            )
            print(f"To resume, start the job again {where}.", flush=True)
            raise SystemExit(exit_code(self._signal.number))

    def _tune_experiment(self, plan: Plan) -> dict[str, Any]:
        return experiment_dict.tune_experiment(plan, str(startup.scratch_dir() / "tune"))
