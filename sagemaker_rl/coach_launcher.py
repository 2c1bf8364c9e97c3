"""`SageMakerCoachPresetLauncher`: runs a preset of Intel Coach on our algorithms."""

from __future__ import annotations

import argparse
import functools
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from sagemaker_rl.compat import activation
from sagemaker_rl.compat.coach import agents, parameters  # noqa: F401 (it defines Coach's agents)
from sagemaker_rl.compat.configuration_list import ConfigurationList
from sagemaker_rl.config.hyperparameters import OUR_PREFIXES
from sagemaker_rl.errors import UserError, suggestion
from sagemaker_rl.job import exit_codes, files, script_exit
from sagemaker_rl.job.context import current_job
from sagemaker_rl.model.manifest import MANIFEST, read_manifest
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

if TYPE_CHECKING:
    from sagemaker_rl.compat.coach.translation import Translation

__all__ = ["CoachConfigurationList", "SageMakerCoachPresetLauncher"]

_OF_SAGEMAKER = ("sagemaker_", "model_dir")
_STEP_TYPES = ("Frames", "EnvironmentSteps", "EnvironmentEpisodes", "TrainingSteps", "Time")
_STEPS_TO_CHECK = 500
_INDEX = b'model_checkpoint_path: "model"\n'


class CoachConfigurationList(ConfigurationList):
    ALLOWED_TYPES: ClassVar[dict[str, Any]] = {
        name: parameters.BY_NAME[name] for name in _STEP_TYPES
    }


class SageMakerCoachPresetLauncher(SageMakerRayLauncher):
    """Subclass this, override `default_preset_name`, and call `train_main`."""

    def __init__(self) -> None:
        super().__init__()
        activation.activate()
        self._folder = Path(sys.argv[0]).absolute().parent
        self.hyperparameters = CoachConfigurationList()

    def default_preset_name(self) -> str:
        """The name of the file beside the script that defines `graph_manager`."""
        return str(getattr(self, "DEFAULT_PRESET", ""))

    def sagemaker_argparser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(allow_abbrev=False)
        parser.add_argument("-p", "--RLCOACH_PRESET", default=self.default_preset_name())
        parser.add_argument("-n", "--num_workers", type=int, default=1)
        parser.add_argument("--level", help="For a preset that leaves its level open.")
        parser.add_argument("--save_model", type=int, default=0, help="The model always is.")
        return parser

    def get_config_args(self, parser: argparse.ArgumentParser) -> argparse.Namespace:
        """Reads the command line, and gives each other hyperparameter to `map_hyperparameter`."""
        arguments, _ = parser.parse_known_args([])
        known, others = self.sagemaker_argparser().parse_known_args()
        vars(arguments).update(vars(known), preset=known.RLCOACH_PRESET)
        self.hyperparameters = CoachConfigurationList()
        for flag, value in zip(others[::2], others[1::2], strict=False):
            name = flag.lstrip("-")
            if not name.startswith(OUR_PREFIXES + _OF_SAGEMAKER):
                self.map_hyperparameter(name, value)
        return arguments

    def map_hyperparameter(self, name: str, value: Any) -> None:
        """Override this to give short names to hyperparameters."""
        if not name.startswith("rl."):
            raise UserError(
                f"Unknown hyperparameter '{name}'. Name a value of the preset, such as "
                "rl.agent_params.algorithm.discount, or handle it in `map_hyperparameter`."
            )
        self.apply_hyperparameter(name, value)

    def apply_hyperparameter(self, name: str, value: Any) -> None:
        """`name` is `rl.` and a path in the graph manager, and may end in `:EnvironmentSteps`."""
        self.hyperparameters.store(name, value)

    def path_of_main_launcher(self) -> str:
        return str(self._folder)

    def preset_from_name(self, preset_name: str) -> Any:
        folder = Path(self.path_of_main_launcher())
        path = folder / f"{preset_name.removesuffix('.py')}.py"
        if not path.is_file():
            presets = [own.stem for own in folder.glob("*.py") if b"graph_m" in own.read_bytes()]
            raise UserError(
                f"There is no preset '{preset_name}' in {folder}. Name one in the hyperparameter "
                f"RLCOACH_PRESET. {suggestion(preset_name, presets)}"
            )
        return runpy.run_path(str(path)).get("graph_manager")

    def get_graph_manager_from_args(self, args: argparse.Namespace) -> Any:
        manager = self.preset_from_name(args.preset)
        if level := getattr(args, "level", None):
            manager.env_params.level.select(level)
        for name in list(self.hyperparameters.hp_dict):
            one = CoachConfigurationList()
            one.store(name, self.hyperparameters.hp_dict[name])
            try:
                one.apply_subset(manager, "rl.")
            except (AttributeError, KeyError, ValueError) as error:
                raise UserError(f"The hyperparameter '{name}' fits no preset: {error}.") from None
        return manager

    def start_single_threaded(self, task_parameters: Any, graph_manager: Any, args: Any) -> None:
        """An evaluator overrides this."""
        graph_manager.evaluate(graph_manager.evaluation_steps)

    def launch(self) -> None:
        if self._is_in_train_main:
            self._state.workspace.more_log_lines = _log_lines
            super().launch()
            self._leave_checkpoint_for_evaluators()
        else:
            script_exit.note_start()
            with exit_codes.failures_reported():
                self._evaluate()

    def register_env_creator(self) -> None:
        from ray.tune.registry import register_env

        level = self._translation.level
        if level and level.is_own_class:
            register_env(level.name, level.creator.make)

    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": self._translation.training, "launcher": {"old_meanings": False}}

    def customize_experiment_config(self, config: Any) -> dict[str, Any]:
        translation = self._translation
        print(*translation.notices, sep="\n", flush=True)
        if translation.is_batch:
            config["training"]["config"]["logged_data"] = str(self._logged_data())
        return super().customize_experiment_config(config)

    def _hyperparameters_to_merge(self) -> Mapping[str, Any]:
        given = current_job().hyperparameters.items()
        return {name: value for name, value in given if name.startswith(OUR_PREFIXES)}

    def _is_replaced(self, hook: str) -> bool:
        function = getattr(getattr(self, hook), "__func__", None)
        return function is not getattr(SageMakerCoachPresetLauncher, hook)

    def __getstate__(self) -> dict[str, Any]:
        return {}

    @functools.cached_property
    def _arguments(self) -> argparse.Namespace:
        return self.get_config_args(argparse.ArgumentParser())

    @functools.cached_property
    def _translation(self) -> Translation:
        from sagemaker_rl.compat.coach.translation import Translation

        manager = self.get_graph_manager_from_args(self._arguments)
        return Translation(manager, getattr(self._arguments, "num_workers", 1))

    def _logged_data(self) -> Path:
        from sagemaker_rl.cluster import startup
        from sagemaker_rl.compat.coach import collecting

        job = current_job()
        translation = self._translation
        if translation.dataset:
            given = Path(translation.dataset)
            folders = [self._folder, job.caller_dir, *job.channels.values()]
            places = [folder / name for name in (given, given.name) for folder in folders]
            if found := next(filter(Path.is_file, places), None):
                return found
            raise UserError(f"The preset's data {given} is neither beside it nor in a channel.")
        assert translation.level
        if job.is_only_checking:
            scratch = self._state.workspace.cleanup.enter_context(tempfile.TemporaryDirectory())
            collecting.collect(Path(scratch, "data"), translation.level, _STEPS_TO_CHECK, None)
            return Path(scratch, "data")
        folder = job.checkpoint_dir / "experience"
        if not folder.is_dir():
            if translation.collector:
                startup.start(self.ray_init_config())
            steps = translation.random_steps or collecting.DEFAULT_STEPS
            collecting.collect(folder, translation.level, steps, translation.collector)
        return folder

    def _leave_checkpoint_for_evaluators(self) -> None:
        """Notebooks pass this folder on as the channel `checkpoint`, and scripts open its index."""
        job = current_job()
        folder = job.output_data_dir / "checkpoint"
        index = folder / "checkpoint"
        is_ours = not folder.exists() or (index.is_file() and index.read_bytes() == _INDEX)
        if self._state.is_published and is_ours:
            shutil.rmtree(folder / "model", ignore_errors=True)
            folder.mkdir(exist_ok=True)
            index.write_bytes(_INDEX)
            names = [MANIFEST, *read_manifest(job.model_dir).files]
            files.copy(job.model_dir, folder / "model", names)

    def _evaluate(self) -> None:
        from sagemaker_rl.evaluation.coach_evaluation import EvaluatingManager

        arguments = self._arguments
        given = getattr(arguments, "checkpoint_restore_dir", None)
        is_channel = not given or os.path.normpath(given) == "/opt/ml/input/data/checkpoint"
        folder = current_job().channel_dir("checkpoint") if is_channel else Path(str(given))
        manager = EvaluatingManager(self.get_graph_manager_from_args(arguments), folder)
        self.start_single_threaded(parameters.BY_NAME["TaskParameters"](), manager, arguments)


def _log_lines(row: Mapping[str, Any]) -> list[str]:
    """As SageMaker's metrics for Coach expect them."""
    lines = []
    for phase, key in (("Training", "episode_reward_mean"), ("Testing", "evaluation_return_mean")):
        if row.get(key) is not None:
            lines.append(
                f"{phase}> Name=main_level/agent, Worker=0, Episode={row['episodes_total']}, "
                f"Total reward={row[key]:.2f}, Steps={row['timesteps_total']}, "
                f"Training iteration={row['training_iteration']}"
            )
    return lines
