"""Arguments that several commands take, and their reading."""

import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.files import sha256
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.user_script import is_experiment_file

Script = Annotated[
    Path | None,
    Argument(
        metavar="[SCRIPT]",
        help="A training script, or an experiment in a .yaml or .json file. A preset needs none.",
    ),
]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME", help="Start from these tuned settings. `sagemaker-rl presets` lists them."
    ),
]
Assignments = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A hyperparameter, such as rl.training.config.lr=0.0003."
    ),
]
HyperparameterFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="Hyperparameters in JSON or YAML. --set wins over them."),
]
EnvScript = Annotated[
    Path | None,
    Option("--script", metavar="SCRIPT", help="Take the env from this training script."),
]
Env = Annotated[
    str | None,
    Option("--env", metavar="ID_OR_MODULE:FACTORY", help="Play in this env. Needs no Ray."),
]


class JobInputs(NamedTuple):
    script: Path
    hyperparameters: dict[str, Any]
    channels: dict[str, Path]
    """Those that an experiment file names."""


def read_job(
    script: Path | None, preset: str | None, file: Path | None, assignments: list[str] | None
) -> JobInputs:
    from sagemaker_rl.cli.local import job_folder
    from sagemaker_rl.config.documents import read_file
    from sagemaker_rl.config.hyperparameters import overlaid, parse_assignment
    from sagemaker_rl.config.presets import find_preset

    if script is None and preset is None:
        raise UserError(
            "Give a SCRIPT or an experiment file to train, or --preset NAME. `sagemaker-rl "
            "presets` lists the presets."
        )
    inputs = _inputs_of(script or job_folder.PRESET_SCRIPT)
    values = inputs.hyperparameters
    for key, value in (read_file(file) if file else {}).items():
        values[key] = overlaid(values.get(key), value)
    for key, text in map(parse_assignment, assignments or []):
        values[key] = overlaid(values.get(key), job_folder.as_received(text))
    redaction.learn(values)
    if preset is not None:
        values["rl.launcher.preset"] = find_preset(preset).name
    return inputs


def _inputs_of(script: Path) -> JobInputs:
    from sagemaker_rl.config import experiment_file

    if not is_experiment_file(script):
        return JobInputs(script, {}, {})
    file = experiment_file.read(script)
    for code, digest in file.sha256.items():
        if code.is_file() and sha256(code) != digest:
            warn(f"{code} has changed since {script.name} was written.", sys.stderr)
    return JobInputs(file.script or script, file.hyperparameters, file.channels)


def read_env_config(text: str | None) -> dict[str, Any]:
    from sagemaker_rl.config.decoding import decode

    config = decode(text or "{}")
    if not isinstance(config, dict):
        raise UserError("--env-config must be a JSON object, such as '{\"size\": 5}'.")
    redaction.learn(config)
    return config
