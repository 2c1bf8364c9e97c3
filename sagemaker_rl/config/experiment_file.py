"""An experiment in a YAML or JSON file. See docs/starting.md."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagemaker_rl.config import documents
from sagemaker_rl.config.hyperparameters import is_setting
from sagemaker_rl.config.layer import Places
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy.syntax import HIDDEN

FORMAT_VERSION = 1
NOT_SAVED = "<not saved: "
"""Begins what stands in for a value that a job could not write to its file."""
_OWN_KEYS: dict[str, type] = {
    "format_version": int,
    "script": str,
    "sha256": dict,
    "hyperparameters": dict,
    "source_dir": str,
    "channels": dict,
}
_KIND_NAMES = {int: "a whole number", str: "text", dict: "a mapping"}
_SECTIONS = ("config", "stop", "checkpoint_config", "env")


class PlacedExperiment(dict[str, Any]):
    """An experiment that knows where each of its settings is written."""

    places: Places


@dataclass(frozen=True)
class ExperimentFile:
    experiment: PlacedExperiment
    script: Path | None
    """Set if the job is that of a script, with `hyperparameters`."""
    sha256: dict[Path, str]
    """Of the user's code, as the job that wrote this file had it."""
    hyperparameters: dict[str, Any]
    source_dir: Path | None
    channels: dict[str, Path]


def read(path: Path) -> ExperimentFile:
    document, lines = documents.read_with_lines(path, "experiment")
    places = Places(path.name, lines)
    own = {key: document.pop(key) for key in _OWN_KEYS if key in document}
    _check_own_keys(own, document, places)
    for keys, value in entries(document | own):
        if isinstance(value, str) and (HIDDEN in value or value.startswith(NOT_SAVED)):
            raise UserError(
                f"The job that wrote {path.name} could not save '{'.'.join(map(str, keys))}' "
                f"({places.of(keys)}). Put the value there: a secret as ${{env:NAME}}, and an env "
                "or an encoder as module:Class. Other code needs a script."
            )
    training_keys = where_training_is(document)
    experiment = PlacedExperiment(as_experiment(document))
    experiment.places = Places(path.name, _moved(lines, training_keys))

    def beside(name: object) -> Path:
        return path.absolute().parent / Path(str(name)).expanduser()

    return ExperimentFile(
        experiment=experiment,
        script=beside(own["script"]) if "script" in own else None,
        sha256={beside(name): str(digest) for name, digest in own.get("sha256", {}).items()},
        hyperparameters={str(key): value for key, value in own.get("hyperparameters", {}).items()},
        source_dir=beside(own["source_dir"]) if "source_dir" in own else None,
        channels={str(name): beside(place) for name, place in own.get("channels", {}).items()},
    )


def as_experiment(document: Mapping[str, Any]) -> dict[str, Any]:
    """Takes a whole experiment, its `training` part, or that part under a name, as RLlib has it."""
    training_keys = where_training_is(document)
    if training_keys == ("training",):
        return dict(document)
    rest = {key: value for key, value in document.items() if key != "launcher"}
    launcher = {"launcher": document["launcher"]} if "launcher" in document else {}
    return {"training": rest[training_keys[0]] if training_keys else rest, **launcher}


def where_training_is(document: Mapping[str, Any]) -> SettingPath:
    if "training" in document:
        return ("training",)
    names = [key for key in document if key != "launcher"]
    if not names or not all(_is_named_experiment(name, document[name]) for name in names):
        return ()
    if len(names) > 1:
        raise UserError(
            f"There are {len(names)} experiments ({', '.join(map(str, names)):.200}), and a job "
            "publishes one model. Give each a file of its own."
        )
    return (names[0],)


def entries(value: Any, keys: SettingPath = ()) -> Iterator[tuple[SettingPath, Any]]:
    """Each value that holds no others, with the keys that lead to it."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from entries(child, (*keys, key))
    elif isinstance(value, list | tuple):
        for child in value:
            yield from entries(child, keys)
    else:
        yield keys, value


def _is_named_experiment(name: str, value: Any) -> bool:
    if name in _SECTIONS or not isinstance(value, Mapping):
        return False
    return bool({"env", "run", "config"} & set(value))


def _check_own_keys(own: Mapping[str, Any], rest: Mapping[str, Any], places: Places) -> None:
    for key, value in own.items():
        if not isinstance(value, _OWN_KEYS[key]):
            raise UserError(f"'{key}' ({places.of((key,))}) must be {_KIND_NAMES[_OWN_KEYS[key]]}.")
    if own.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{places.file} is of a newer format. Upgrade sagemaker_rl.")
    for key in filter(is_setting, rest):
        raise UserError(
            f"'{key}' ({places.of((key,))}) is a hyperparameter. Give such a file with "
            "--hyperparameters, or write the experiment's settings under `training:`."
        )
    if "script" in own:
        for key in rest.keys() | own.keys() & {"source_dir"}:
            raise UserError(
                f"'{key}' ({places.of((key,))}) cannot stand beside `script`. Change a script's "
                "settings under `hyperparameters`, as in `rl.training.config.lr: 0.0003`."
            )
    elif "hyperparameters" in own:
        raise UserError(
            f"'hyperparameters' ({places.of(('hyperparameters',))}) are for a `script`. Write the "
            "algorithm's settings under `config`."
        )


def _moved(lines: documents.Lines, training_keys: SettingPath) -> documents.Lines:
    """By the keys that `as_experiment` gives the settings."""
    if training_keys == ("training",):
        return lines
    return {
        keys if keys[0] == "launcher" else ("training", *keys[len(training_keys) :]): line
        for keys, line in lines.items()
    }
