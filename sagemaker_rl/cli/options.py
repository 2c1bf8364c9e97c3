"""Arguments that several commands take, and their reading."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy import redaction

Script = Annotated[
    Path | None,
    Argument(
        metavar="[SCRIPT]", help="A script that runs a SageMakerRayLauncher. A preset needs none."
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


def read_job(
    script: Path | None, preset: str | None, file: Path | None, assignments: list[str] | None
) -> tuple[Path, dict[str, Any]]:
    """The script to run, and its hyperparameters."""
    from sagemaker_rl.cli.local import job_folder
    from sagemaker_rl.config.hyperparameter_file import read_file
    from sagemaker_rl.config.hyperparameters import overlaid, parse_assignment
    from sagemaker_rl.config.presets import find_preset

    values = read_file(file) if file else {}
    for key, text in map(parse_assignment, assignments or []):
        values[key] = overlaid(values.get(key), job_folder.as_received(text))
    redaction.learn(values)
    if preset is not None:
        values["rl.launcher.preset"] = find_preset(preset).name
    elif script is None:
        raise UserError(
            "Give a SCRIPT to train, or --preset NAME. `sagemaker-rl presets` lists the presets."
        )
    return script or job_folder.PRESET_SCRIPT, values


def read_env_config(text: str | None) -> dict[str, Any]:
    from sagemaker_rl.config.decoding import decode

    config = decode(text or "{}")
    if not isinstance(config, dict):
        raise UserError("--env-config must be a JSON object, such as '{\"size\": 5}'.")
    redaction.learn(config)
    return config
