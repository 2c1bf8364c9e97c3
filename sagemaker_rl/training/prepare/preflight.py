"""Everything that can be checked before Ray starts, up to a rehearsal of the export."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any

from ray import cloudpickle

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.consistency import check_consistent
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.errors import TrainingFault, UserError
from sagemaker_rl.export import saved_model
from sagemaker_rl.export.comparison import compare
from sagemaker_rl.export.onnx_graph import export_graphs
from sagemaker_rl.export.reference_runner import Recording, ReferenceRunner, recording_by_policy
from sagemaker_rl.job import clock, diagnosis
from sagemaker_rl.model.same_actions import Mismatch
from sagemaker_rl.training.checkpoints.starting_point import network_of
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.prepare import engine_choice
from sagemaker_rl.training.prepare.env_probe import EnvProbe, probe_env
from sagemaker_rl.training.prepare.policy_design import make_algorithm_spec
from sagemaker_rl.training.prepare.settings_review import reviewed
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.sources import worker_checks

if TYPE_CHECKING:
    from sagemaker_rl.training.sources.logged_checks import LoggedChecks


class Preflight:
    """Remembers its work, since most trials of a sweep share their env and network."""

    def __init__(
        self, host: resources.Host, checkpoint_dir: Path, intermediate_dir: Path, trials: int = 1
    ) -> None:
        self._trials = trials
        self._host = host
        self._checkpoint_dir = checkpoint_dir
        self._intermediate_dir = intermediate_dir
        self._probes: dict[str, EnvProbe] = {}
        self._networks: dict[str, Mapping[str, Any]] = {}

    def check(self, index: int, plan: Plan, restore: Checkpoint | None) -> TrialSpec:
        check_consistent(plan)
        env_key = repr([plan.config.get(key) for key in ("env", "env_config", "logged_data")])
        inventory = None
        if plan.algorithm.learns_from_logged_data:
            plan, probe, inventory = self._logged_checks.probe(plan)
            plan = resources.fit(worker_checks.suited_plan(plan, self._trials), self._host)
            algorithm_spec = self._logged_checks.suited_algorithm_spec(
                make_algorithm_spec(plan, probe), probe
            )
        else:
            plan, declared = worker_checks.declared_probe(
                worker_checks.suited_plan(plan, self._trials)
            )
            plan = resources.fit(plan, self._host)
            if env_key not in self._probes:
                self._probes[env_key] = declared or probe_env(plan, deadline)
            probe = self._probes[env_key]
            algorithm_spec = worker_checks.suited_algorithm_spec(
                make_algorithm_spec(plan, probe), probe
            )
        algorithm_spec = engine_choice.chosen(algorithm_spec, self._host, self._trials)
        algorithm_spec = reviewed(algorithm_spec, self._host, restore is not None)
        build_config(algorithm_spec)
        resources.check_replay_buffer(algorithm_spec)
        recording = recording_by_policy(algorithm_spec, probe.observations)
        _check_can_be_sent(algorithm_spec)
        shaping = (
            "observation_filter",
            "normalize_actions",
            "twin_q",
            "dueling",
            "num_atoms",
            "v_min",
            "v_max",
            "clip_actions",
            "noisy",
            "num_quantiles",
            "memory_size",
            "key_size",
        )
        models = [design.model_config for design in algorithm_spec.policies.values()]
        network_key = repr([env_key, models, *map(plan.option, shaping)])
        if network_key not in self._networks:
            self._networks[network_key] = _rehearse_export(algorithm_spec, recording)
        video_dir = self._intermediate_dir / "videos" / f"trial_{index:03d}"
        network = self._networks[network_key]
        settings = algorithm_spec.plan.flat_json()
        return TrialSpec(
            index,
            algorithm_spec,
            network,
            recording,
            self._checkpoint_dir,
            video_dir,
            restore,
            settings,
            inventory,
        )

    @functools.cached_property
    def _logged_checks(self) -> LoggedChecks:
        # Only now, since pyarrow takes a while to import.
        from sagemaker_rl.training.sources.logged_checks import LoggedChecks

        return LoggedChecks(self._trials, deadline)


def _rehearse_export(algorithm_spec: AlgorithmSpec, recording: Recording) -> Mapping[str, Any]:
    """Exports the untrained network, so that a model that cannot be exported costs seconds and not
    hours.
    """
    reference = ReferenceRunner(algorithm_spec, recording)
    try:
        graphs = export_graphs(reference)
        compare(reference, graphs)
    except Mismatch as error:
        raise UserError(
            f"The policy could not be served as it is trained. {error} The graph cannot hold a "
            "custom connector, or Python code in a model that depends on its input's values or "
            "batch size. Move such steps into an env wrapper, or write them as torch operations."
        ) from None
    except Exception as error:
        raise UserError(
            f"The policy cannot be run or exported. {diagnosis.report(error)}"
        ) from None
    if algorithm_spec.plan.launcher.saved_model is True:
        saved_model.check_possible(graphs.values())
    return network_of(reference)


def _check_can_be_sent(algorithm_spec: AlgorithmSpec) -> None:
    try:
        cloudpickle.dumps(algorithm_spec)
    except Exception as error:
        raise UserError(
            f"The config cannot be sent to Ray's workers ({error}). An env creator, a callback or "
            "`env_config` holds something like an open file, a lock or a connection. Create it "
            "inside the env instead."
        ) from None


@contextlib.contextmanager
def deadline(what: str, seconds: float) -> Iterator[None]:
    ends_at = clock.awake_s() + seconds

    def expire(_signal: int, frame: FrameType | None) -> None:
        if (left_s := ends_at - clock.awake_s()) > 0:  # The process was frozen meanwhile.
            signal.setitimer(signal.ITIMER_REAL, max(left_s, 0.01))
            return
        stack = "".join(traceback.format_stack(frame, limit=15))
        location = diagnosis.user_location(stack)
        raise _Expired(
            f"{what} took more than {seconds:g} s{f' (at {location})' if location else ''}.\n\n"
            f"{stack}"
        )

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    except _Expired as expired:
        raise TrainingFault(str(expired)) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class _Expired(BaseException):
    """Not an `Exception`, so that an env's own retry loop cannot swallow it."""
