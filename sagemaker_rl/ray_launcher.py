"""`SageMakerRayLauncher`: the hooks that a training script overrides, and their order."""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before the script imports RLlib)
from sagemaker_rl.compat import activation, old_script
from sagemaker_rl.compat.sage_cluster_communicator import SageClusterCommunicator
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import exit_codes, script_exit, user_script
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.user_script import experiment_of, pointing_into_script, stop_if_only_loading
from sagemaker_rl.report import job_end

if TYPE_CHECKING:
    from sagemaker_rl.config.plan import Plan
    from sagemaker_rl.evaluation.requirements import Requirements
    from sagemaker_rl.training.hook_state import HookState
    from sagemaker_rl.training.hosts.topology import Topology
    from sagemaker_rl.training.prepare.trial_spec import TrialSpec
    from sagemaker_rl.training.workspace import Workspace

__all__ = [
    "CHECKPOINT_DIR",
    "INTERMEDIATE_DIR",
    "MODEL_OUTPUT_DIR",
    "TERMINATION_SIGNAL",
    "Cluster",
    "SageMakerRayLauncher",
]

TERMINATION_SIGNAL = "JOB_TERMINATED"
INTERMEDIATE_DIR: str
CHECKPOINT_DIR: str
MODEL_OUTPUT_DIR: str
_ATTRIBUTES = (
    *("num_cpus", "num_gpus", "host_name", "hosts_info", "is_master_node"),
    *("cluster_type", "num_instances_secondary_cluster", "sage_cluster_communicator"),
)
_OF_ONE_JOB = ("_state", "_topology")
_PUBLISHING_HOOKS = (
    *("launch", "save_checkpoint_and_serving_model", "save_experiment_config"),
    *("copy_checkpoints_to_model_output", "create_tf_serving_model"),
)
_HOOKS_THAT_CHANGE_THE_JOB = (
    *_PUBLISHING_HOOKS,
    *("customize_experiment_config", "set_up_checkpoint", "ray_init_config"),
)


def __getattr__(name: str) -> str:
    """The folders depend on where the job runs, so they are looked up when they are first used."""
    if name == "INTERMEDIATE_DIR":
        return str(current_job().intermediate_dir)
    if name == "CHECKPOINT_DIR":
        return str(current_job().channel_dir("checkpoint"))
    if name == "MODEL_OUTPUT_DIR":
        return str(current_job().model_dir)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class Cluster(enum.Enum):
    Primary = "primary"
    Secondary = "secondary"


class _OnClassOrInstance:
    """A method that makes an instance first, if it is called on the class."""

    def __init__(self, method: Callable[[Any], None]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    def __get__(self, instance: Any, owner: type) -> Callable[[], None]:
        return types.MethodType(self._method, owner if instance is None else instance)


class SageMakerRayLauncher:
    """Subclass this, override `get_experiment_config`, and call `train_main`."""

    _is_in_our_launch = False
    _is_in_train_main = False
    _has_passed_check = False
    _has_a_script = True
    _prints_failure = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        script_exit.note_launcher(cls)

    def __init__(self) -> None:
        job = current_job()
        self.num_cpus = job.num_cpus
        self.num_gpus = job.num_gpus
        self.host_name = job.current_host
        self.hosts_info = list(job.hosts)
        self.cluster_type = Cluster(
            str(job.hyperparameters.get("rl_cluster_type", "primary")).lower()
        )
        self.num_instances_secondary_cluster = int(
            job.hyperparameters.get("rl_num_instances_secondary", 0)
        )
        self.is_master_node = (
            self.host_name == job.head_host and self.cluster_type is Cluster.Primary
        )
        self.sage_cluster_communicator = SageClusterCommunicator()

    def __getattr__(self, name: str) -> Any:
        """Serves a subclass whose `__init__` does not call ours."""
        if name not in _ATTRIBUTES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        vars(self).update(vars(SageMakerRayLauncher()) | vars(self))
        return vars(self)[name]

    def __getstate__(self) -> dict[str, Any]:
        """Env creators and callbacks often hold the launcher, and take it to the workers."""
        return {name: value for name, value in vars(self).items() if name not in _OF_ONE_JOB}

    @_OnClassOrInstance
    def train_main(self: Any) -> None:
        """Runs the job. On failure it writes the failure file, and the exit code is not 0."""
        stop_if_only_loading(self)
        script_exit.note_start()
        activation.activate()
        with (
            exit_codes.failures_reported(self._prints_failure),
            current_job().claimed(),
            job_end.reported(current_job()),
        ):
            launcher = self() if isinstance(self, type) else self
            launcher._is_in_train_main = True
            with (
                launcher._state.workspace.cleanup,
                launcher._pointing_at_settings(),
                script_exit.refused(unless=lambda: launcher._may_exit),
            ):
                if current_job().is_only_checking:
                    launcher._check()
                launcher._launch_and_publish()
            del launcher._state, launcher._topology
        current_job.cache_clear()

    def launch(self) -> None:
        """Calls the other hooks in order."""
        from sagemaker_rl.training.trials.step import has_work, train

        self._is_in_our_launch = True
        state = self._state
        topology = self._topology
        topology.prepare()  # Now, because a hook that uses Ray starts it by itself.
        self.register_env_creator()
        if not self.is_master_node:
            self.ray_init_config()
        specs = self._prepare(self.get_experiment_config())
        is_unfinished = has_work(state.workspace, specs)
        self._write_repeat_file(specs, is_unfinished)
        topology.list_hosts()
        needs_ray = is_unfinished or topology.others_wait_for_ray
        ray_arguments = self.ray_init_config() if needs_ray else None
        state.result = train(state.workspace, specs, topology, ray_arguments)
        with state.ending():
            if state.has_checkpoint:
                self._save_model()

    def register_env_creator(self) -> None:
        """Override this to call `ray.tune.registry.register_env`.

        A plain Gymnasium id needs no registration.
        """

    def get_experiment_config(self) -> Any:
        """Override this to say what to train.

        It returns `{"training": {"env": ..., "run": ..., "stop": {...}, "config": {...}}}`.
        """
        raise UserError(
            f"{type(self).__name__} must define `get_experiment_config`, which says what to train."
        )

    def customize_experiment_config(self, config: Any) -> dict[str, Any]:
        """Merges defaults, `config` and the hyperparameters, as `run_experiments` takes them."""
        from sagemaker_rl.compat.configuration_list import ConfigurationList

        self.hyperparameters = ConfigurationList()
        for name, value in current_job().hyperparameters.items():
            self.hyperparameters.store(name, value)
        room = self._topology.room()
        return self._state.customize(
            config,
            self._hyperparameters_to_merge(),
            room,
            script_runs_tune=not self._is_in_our_launch,
        )

    def set_up_checkpoint(self, config: Any = None) -> Any:
        """Points `restore` at the checkpoint that it names, or else at the channel `checkpoint`."""
        training = config.get("training") if isinstance(config, dict) else None
        if not isinstance(training, dict):
            return config
        if checkpoint := self._state.restore_point(training.get("restore")):
            training["restore"] = str(checkpoint.folder)
        else:
            training.pop("restore", None)
        return config

    def ray_init_config(self) -> dict[str, Any]:
        """The arguments for `ray.init`.

        On a host other than the head, this serves the head and then exits.
        """
        self._topology.prepare()
        return self._topology.init_arguments()

    def start_ray_cluster(self, master_ip: str) -> None:
        """Starts the head's Ray node, in a job with several hosts."""
        self._start_node(master_ip, None)

    def join_ray_cluster(self, master_ip: str, node_ip: str) -> None:
        """Starts this host's Ray node, and joins it to the head's."""
        self._start_node(node_ip, master_ip)

    def get_all_host_names(self) -> list[str]:
        primary = [f"{self.cluster_type.value}:{host}" for host in self.hosts_info]
        return primary + [
            f"secondary:algo-{n + 1}" for n in range(self.num_instances_secondary_cluster)
        ]

    def save_checkpoint_and_serving_model(
        self, algorithm: str | None = None, env_string: str | None = None, use_pytorch: bool = False
    ) -> None:
        """Writes the model folder through the next three hooks, and validates and tests it."""
        self.save_experiment_config()
        self.copy_checkpoints_to_model_output()
        self.create_tf_serving_model(algorithm, env_string)
        self._publish()

    def save_experiment_config(self) -> None:
        """Writes `params.json`."""
        self._state.publisher.write_params()

    def copy_checkpoints_to_model_output(self) -> None:
        """Copies the last checkpoint, or the best, to `checkpoint/`."""
        self._state.publisher.copy_checkpoint()

    def create_tf_serving_model(
        self, algorithm: str | None = None, env_string: str | None = None
    ) -> None:
        """Writes the TensorFlow SavedModel to `1/`, as `rl.launcher.saved_model` says."""
        self._state.publisher.write_saved_model()

    def _pointing_at_settings(self) -> contextlib.AbstractContextManager[None]:
        return pointing_into_script(self.get_experiment_config)

    def _write_repeat_file(self, specs: Sequence[TrialSpec], has_work: bool = True) -> None:
        from sagemaker_rl.training import repeat_file

        does_more = any(map(self._is_replaced, _HOOKS_THAT_CHANGE_THE_JOB))
        plan = None if does_more or old_script.is_running() else self._state.plan_as_given
        script = user_script.running_script() if self._has_a_script else None
        repeat_file.write(current_job(), plan, specs, script, has_work)

    def _hyperparameters_to_merge(self) -> Mapping[str, Any]:
        return current_job().hyperparameters

    def _with_old_meanings(self, plan: Plan, workspace: Workspace) -> Plan:
        if not old_script.is_running() and not plan.launcher.old_meanings:
            return plan
        from sagemaker_rl.compat import old_meanings

        return old_meanings.applied(plan, workspace)

    def _launch_and_publish(self) -> None:
        """A script's own `launch` may have published nothing, or added to our model."""
        written_before = script_exit.outputs()
        try:
            self.launch()
        except SystemExit as exit:
            if exit.code or self._is_in_our_launch or not self._state.has_checkpoint:
                raise
        with self._state.ending():
            if not self._state.is_published and self._state.has_checkpoint:
                self._save_model()
        if not self._may_exit:
            script_exit.without_a_model(
                "The script's own `launch` trained nothing that we can publish.", written_before
            )
        if self._state.is_published and not self._is_in_our_launch:
            self._write_repeat_file(self._state.result.specs)

    def _publish(self) -> None:
        requirements = self._requirements_of(self._state.publisher.spec)
        self._state.publish(requirements.test if requirements else None)

    def _requirements_of(self, spec: TrialSpec) -> Requirements | None:
        if not spec.plan.launcher.has_requirements:
            return None
        from sagemaker_rl.evaluation.requirements import Requirements

        return Requirements(self._state.workspace, spec)

    @property
    def _may_exit(self) -> bool:
        """Whether the job has done all that exit code 0 promises."""
        return not self.is_master_node or self._has_passed_check or self._state.is_published

    def _prepare(self, config: Any) -> list[TrialSpec]:
        from sagemaker_rl.training.prepare.step import prepare

        config = self.customize_experiment_config(config)
        config = self.set_up_checkpoint(config)
        room = self._topology.room()
        specs = prepare(self._state.workspace, self._state.final_plan(config, room), room)
        if requirements := self._requirements_of(specs[0]):
            requirements.rehearse()
        return specs

    def _check(self) -> NoReturn:
        """Ends the script, so that nothing it does after training is done."""
        from sagemaker_rl.training.prepare import dry_run

        if self.is_master_node:
            self._is_in_our_launch = True
            if self._is_replaced("launch"):
                print(
                    "The script's own `launch` is not run, so whatever it changes is not checked."
                )
            self.register_env_creator()
            specs = self._prepare(experiment_of(self))
            print(dry_run.play(specs[0].algorithm_spec), "The check passed.", sep="\n", flush=True)
        self._has_passed_check = True
        raise SystemExit(0)

    def _save_model(self) -> None:
        algorithm_spec = self._state.publisher.spec.algorithm_spec
        arguments: dict[str, Any] = {
            "algorithm": algorithm_spec.plan.algorithm.name,
            "env_string": algorithm_spec.creator.name,
        }
        hook = self.save_checkpoint_and_serving_model
        # Overrides from before 2020 lack it.
        if "use_pytorch" in inspect.signature(hook).parameters:
            arguments["use_pytorch"] = True
        hook(**arguments)
        if not self._state.is_published:
            self._publish()

    def _start_node(self, ip: str, head_ip: str | None) -> None:
        from sagemaker_rl.training.hosts.ray_hosts import start_node

        start_node(self, ip, head_ip)

    @functools.cached_property
    def _topology(self) -> Topology:
        from sagemaker_rl.training.hosts.choose_topology import choose_topology

        return choose_topology(current_job(), self, Path(activation.STARTUP_DIR))

    @functools.cached_property
    def _state(self) -> HookState:
        from sagemaker_rl.training.hook_state import HookState
        from sagemaker_rl.training.workspace import Workspace

        script_exit.note_start()
        workspace = Workspace(current_job())
        workspace.cleanup.callback(lambda: self._topology.close())
        return HookState(
            workspace, any(map(self._is_replaced, _PUBLISHING_HOOKS)), self._with_old_meanings
        )

    def _is_replaced(self, hook: str) -> bool:
        function = getattr(getattr(self, hook), "__func__", None)
        return function is not getattr(SageMakerRayLauncher, hook)
