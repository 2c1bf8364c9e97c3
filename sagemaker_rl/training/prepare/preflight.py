"""Everything that can be checked before Ray starts, up to a rehearsal of the export."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray import cloudpickle
from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.registered import rehearse_loss
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.consistency import check_consistent
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import EVALUATION, MODEL, TRAINING
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.errors import UserError
from sagemaker_rl.export import saved_model
from sagemaker_rl.export.comparison import check_own_masks, compare
from sagemaker_rl.export.onnx_graph import export_graphs
from sagemaker_rl.export.reference_runner import Recording, ReferenceRunner, recording_by_policy
from sagemaker_rl.job import diagnosis
from sagemaker_rl.model.same_actions import Mismatch
from sagemaker_rl.training.checkpoints.starting_point import network_of
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import (
    engine_choice,
    env_preparation,
    replay_memory,
    reward_checks,
    vector_envs,
)
from sagemaker_rl.training.prepare.encoder_choice import source_of
from sagemaker_rl.training.prepare.env_probe import EnvProbe, creator_for, probe_env
from sagemaker_rl.training.prepare.policy_design import make_algorithm_spec
from sagemaker_rl.training.prepare.precedent import Precedent
from sagemaker_rl.training.prepare.settings_review import reviewed
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.sources import worker_checks

if TYPE_CHECKING:
    from sagemaker_rl.experience.logged.inventory import Inventory
    from sagemaker_rl.training.sources.logged_reading import Reading


_ENV_SETTINGS = (
    "env",
    "env_config",
    "env_wrappers",
    "preprocess",
    "use_action_mask",
    "logged_data",
    "logged_columns",
)
_SHAPING_SETTINGS = (
    "observation_filter",
    "normalize_actions",
    "clip_actions",
    "twin_q",
    "dueling",
    "num_atoms",
    "v_min",
    "v_max",
    "noisy",
    "num_quantiles",
    "memory_size",
    "key_size",
)
"""Those that shape the exported graph, beside the env and the model's own."""


class Preflight:
    """Remembers its work, since most trials of a sweep share their env and network."""

    def __init__(
        self, room: Room, checkpoint_dir: Path, intermediate_dir: Path, trials: int = 1
    ) -> None:
        self._room = room
        self._checkpoint_dir = checkpoint_dir
        self._intermediate_dir = intermediate_dir
        self.trials = trials
        self._probes: dict[str, EnvProbe] = {}
        self._readings: dict[str, Reading] = {}
        self._networks: dict[str, Mapping[str, Any]] = {}

    def check(
        self, index: int, plan: Plan, restore: Checkpoint | None, latest: Checkpoint | None = None
    ) -> TrialSpec:
        """`latest` is the trial's own newest checkpoint, if it resumes."""
        start = latest or restore
        precedent = Precedent.of(start) if start else None
        check_consistent(plan)
        plan = env_preparation.with_atari_defaults(plan, precedent)
        env_key = _env_key(plan, precedent)
        inventory = None
        if plan.algorithm.learns_from_logged_data:
            algorithm_spec, probe, inventory = self._from_logged_data(plan, precedent)
        else:
            algorithm_spec, probe = self._from_env(plan, env_key, precedent)
            if _is_old_game(plan, probe):
                plan = env_preparation.with_atari_defaults(plan, precedent, is_old_game=True)
                env_key = _env_key(plan, precedent)
                algorithm_spec, probe = self._from_env(plan, env_key, precedent)
        at_once = min(self.trials, plan.get(*TRAINING, "max_concurrent_trials") or self.trials)
        algorithm_spec = engine_choice.chosen(algorithm_spec, self._room, at_once)
        algorithm_spec = reward_checks.checked(algorithm_spec, probe)
        algorithm_spec = reviewed(algorithm_spec, self._room, trains_on=restore is not None)
        config = build_config(algorithm_spec)
        for design in algorithm_spec.networks.values() if plan.algorithm.registered else ():
            rehearse_loss(config, design)
        _check_can_be_sent(algorithm_spec)
        recording = recording_by_policy(algorithm_spec, probe.observations)
        replay_memory.check(algorithm_spec, recording, self._room, at_once)
        models = [design.model_config for design in algorithm_spec.policies.values()]
        network_key = repr([env_key, models, *map(plan.option, _SHAPING_SETTINGS)])
        if network_key not in self._networks:
            self._networks[network_key] = _rehearse_export(algorithm_spec, recording)
        return TrialSpec(
            index=index,
            algorithm_spec=algorithm_spec,
            network=self._networks[network_key],
            recording=recording,
            checkpoint_dir=self._checkpoint_dir,
            video_dir=self._intermediate_dir / "videos" / f"trial_{index:03d}",
            restore=restore,
            settings=algorithm_spec.effective_plan.flat_json(),
            logged_data=inventory,
            test_creator=_test_creator(plan, probe),
        )

    def _from_env(
        self, plan: Plan, env_key: str, precedent: Precedent | None
    ) -> tuple[AlgorithmSpec, EnvProbe]:
        plan = worker_checks.checked_plan(plan, self.trials)
        plan, declared = worker_checks.declared_probe(plan)
        placement = resources.fit(plan, worker_checks.placement(plan), self._room)
        if env_key not in self._probes:
            self._probes[env_key] = declared or probe_env(
                plan, placement.num_env_runners, precedent
            )
        probe = self._probes[env_key]
        algorithm_spec = make_algorithm_spec(plan, placement, probe, precedent)
        algorithm_spec = vector_envs.vectorised(algorithm_spec, probe)
        return worker_checks.checked_spec(algorithm_spec, probe), probe

    def _from_logged_data(
        self, plan: Plan, precedent: Precedent | None
    ) -> tuple[AlgorithmSpec, EnvProbe, Inventory]:
        # Only now, since pyarrow takes a while to import.
        from sagemaker_rl.training.sources import logged_checks

        plan, probe, inventory = logged_checks.probe_data(
            plan, self.trials, self._readings, precedent
        )
        plan = worker_checks.checked_plan(plan, self.trials)
        placement = resources.fit(plan, logged_checks.placement(plan), self._room)
        algorithm_spec = make_algorithm_spec(plan, placement, probe, precedent)
        return logged_checks.checked_spec(algorithm_spec, probe), probe, inventory


def _is_old_game(plan: Plan, probe: EnvProbe) -> bool:
    """RLlib's rule of 2019. The probe has made the env, and so has imported its emulator."""
    if not plan.launcher.old_meanings or probe.is_multi_agent or "ale_py" not in sys.modules:
        return False
    shape = getattr(probe.agents[SOLO].observation, "shape", ())
    if shape[2:] != (3,) or plan.option("env_wrappers") is not None:
        return False
    context = EnvContext(plan.config.get("env_config", {}), 0)
    with contextlib.closing(probe.creator.make_adapter(context)) as adapter:
        return hasattr(getattr(adapter.env, "unwrapped", None), "ale")


def _env_key(plan: Plan, precedent: Precedent | None) -> str:
    """All that a probe of the env depends on."""
    network = [
        env_preparation.is_filtered(plan),
        env_preparation.has_own_network(plan),
        plan.get(*MODEL, "encoder"),
    ]
    return repr([*map(plan.config.get, _ENV_SETTINGS), network, precedent and precedent.key])


def _test_creator(plan: Plan, probe: EnvProbe) -> EnvCreator | None:
    """It is found now, since the script's registrations end with Ray."""
    if not plan.launcher.has_requirements:
        return None
    env = plan.get(*EVALUATION, "env") or plan.option("env")
    if env is None:
        raise UserError(
            "`required_reward` and `must_beat` need an env to test the model in. Set "
            "'rl.training.env'."
        )
    preparation = replace(
        probe.creator.preparation.for_model(), skips_present_wrappers=env != plan.option("env")
    )
    return replace(creator_for(env), preparation=preparation)


def _rehearse_export(algorithm_spec: AlgorithmSpec, recording: Recording) -> Mapping[str, Any]:
    """Exports the untrained network, so that one that cannot be exported costs only seconds."""
    reference = ReferenceRunner(algorithm_spec, recording)
    designs = algorithm_spec.policies.values()
    encoders = {
        design.encoder.cls
        for design in designs
        if design.model_config.get("encoder") and design.encoder
    }
    suspects = "".join(f" Look at the encoder {source_of(encoder)}." for encoder in encoders)
    try:
        graphs = export_graphs(reference)
        compare(reference, graphs)
    except Mismatch as error:
        raise UserError(
            f"The policy could not be served as it is trained. {error} The graph cannot hold a "
            "custom connector, or Python code in a model that depends on its input's values or "
            "batch size. Move such steps into an env wrapper, or write them as torch operations."
            + suspects
        ) from None
    except Exception as error:
        raise UserError(
            f"The policy cannot be run or exported.{suspects} {diagnosis.report(error)}"
        ) from None
    check_own_masks(algorithm_spec, graphs)
    if algorithm_spec.plan.launcher.saved_model is True:
        saved_model.check_possible(graphs.values())
    return network_of(reference, algorithm_spec.policies)


def _check_can_be_sent(algorithm_spec: AlgorithmSpec) -> None:
    try:
        cloudpickle.dumps(algorithm_spec)
    except Exception as error:
        raise UserError(
            f"The config cannot be sent to Ray's workers ({error}). An env creator, a callback or "
            "`env_config` holds something like an open file, a lock or a connection. Create it "
            "inside the env instead."
        ) from None
