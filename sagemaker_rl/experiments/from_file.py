"""Runs in the place of a script that is an experiment file. `sys.argv[0]` is that file."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from sagemaker_rl.config import experiment_file
from sagemaker_rl.config.experiment_file import PlacedExperiment
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.errors import UserError
from sagemaker_rl.experiments.launcher import ExperimentLauncher
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.user_script import stop_if_only_loading

_QUOTED = re.compile(r"(?<!\w)['`]([^'`]+)['`]")


class _FileLauncher(ExperimentLauncher):
    @contextlib.contextmanager
    def _pointing_at_settings(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            places = self._experiment.places
            is_placed = f"{places.file}, line" in str(error) or "a hyperparameter" in str(error)
            if not is_placed and (keys := _setting_named_in(error, self._experiment)):
                error.args = (f"{error} (at {places.of(keys)})",)
            raise


def _setting_named_in(error: UserError, experiment: PlacedExperiment) -> SettingPath | None:
    """An error about an env or a network knows no setting, but it quotes a key or a value."""
    settings = list(experiment_file.entries(experiment))
    texts = {value: keys for keys, value in settings if isinstance(value, str)}
    for word in (getattr(error, "script_key", None) or "", *_QUOTED.findall(str(error))):
        if word in texts:
            return texts[word]
        key = word.rpartition(".")[2]
        for keys, _ in settings:
            if key in keys[1:]:
                return keys[: keys.index(key, 1) + 1]
    return None


def _main(path: Path) -> None:
    file = experiment_file.read(path)
    if file.script:
        raise UserError(f"{path.name} only names the script {file.script}. Give that script.")
    folder = file.source_dir or path.absolute().parent
    if not folder.is_dir():
        raise UserError(
            f"The `source_dir` of {path.name}, {folder}, is not a folder here. Correct it, or put "
            "the file beside its code and remove the key."
        )
    sys.path.insert(0, str(folder))
    launcher = _FileLauncher(file.experiment)
    stop_if_only_loading(launcher)
    for name in file.channels.keys() - current_job().channels.keys():
        raise UserError(f"{path.name} needs the channel '{name}'. Give the job that channel.")
    os.chdir(folder)
    launcher.train_main()


if __name__ == "__main__":
    _main(Path(sys.argv[0]))
