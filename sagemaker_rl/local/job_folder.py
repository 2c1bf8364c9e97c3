"""Lays a job's inputs out as SageMaker does, and makes the variables and arguments that its toolkit would."""

from __future__ import annotations

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sagemaker_rl import files, machine
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import BASE_DIR_VARIABLE, CALLER_DIR_VARIABLE, exclusive_use

PRESET_SCRIPT = Path(__file__).with_name("preset_script") / "train_preset.py"
_CHANNEL_NAME = re.compile(r"(?!\.+\Z)[A-Za-z0-9._-]{1,64}")
_CHANNEL = {"TrainingInputMode": "File", "S3DistributionType": "FullyReplicated", "RecordWrapperType": "None"}


@dataclass(frozen=True)
class LocalJob:
    script: Path
    output: Path
    hyperparameters: dict[str, Any]
    channels: Mapping[str, Path]
    hosts: list[str]

    @classmethod
    def of(
        cls, script: Path, output: Path, hyperparameters: Mapping[str, Any], channels: Mapping[str, Path], hosts: int
    ) -> LocalJob:
        if not script.is_file():
            raise UserError(f"There is no script at {script}.")
        plain = json.loads(json.dumps(hyperparameters, default=str))
        return cls(script.absolute(), output.absolute(), plain, channels, [f"algo-{n + 1}" for n in range(hosts)])

    @contextlib.contextmanager
    def in_scratch_folder(self) -> Iterator[LocalJob]:
        """The same job with output that nobody keeps. It still sees the checkpoints that it would resume from."""
        with tempfile.TemporaryDirectory(prefix="sagemaker-rl-check-") as folder:
            if any(self.output.glob("checkpoints/*")):
                Path(folder, "checkpoints").symlink_to(self.output / "checkpoints")
            yield replace(self, output=Path(folder))

    def folder_of(self, host: str) -> Path:
        return self.output if host == self.hosts[0] else self.output / "hosts" / host


def as_received(text: str) -> Any:
    """What the toolkit makes of a hyperparameter's text."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def resource_config(host: str, hosts: list[str], interface: str) -> dict[str, Any]:
    return {"current_host": host, "hosts": hosts, "network_interface_name": interface}


def write_inputs(
    base: Path, hyperparameters: Mapping[str, Any], channels: Mapping[str, Path], resources: Mapping[str, Any]
) -> None:
    for name, source in channels.items():
        if not _CHANNEL_NAME.fullmatch(name):
            raise UserError(f"The channel name '{name}' must be 1 to 64 letters, digits, dots, dashes or underscores.")
        if not source.exists():
            raise UserError(f"The channel '{name}' points at {source}, which does not exist.")
    config, data = base / "input/config", base / "input/data"
    try:
        for folder in (config, data, base / "output/data", base / "model"):
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot use {base} as the output folder: {error.strerror}.") from None
    with exclusive_use(base / "output"):
        (base / "output/failure").unlink(missing_ok=True)
        _link_channels(data, channels)
        files.write_json(config / "hyperparameters.json", {k: json.dumps(v) for k, v in hyperparameters.items()})
        (config / "hyperparameters.json").chmod(0o600)
        files.write_json(config / "resourceconfig.json", resources)
        files.write_json(config / "inputdataconfig.json", dict.fromkeys(channels, _CHANNEL))


def _link_channels(data: Path, channels: Mapping[str, Path]) -> None:
    """Removes only the links of an earlier run, never data."""
    sources = {name: source.resolve() for name, source in channels.items()}
    for link in (*data.glob("*"), *data.glob("*/*")):
        if link.is_symlink() and not link.parent.is_symlink() and link.parent.exists():
            link.unlink()
            if link.parent != data:
                with contextlib.suppress(OSError):
                    link.parent.rmdir()
    for name, source in sources.items():
        link = data / name if source.is_dir() else data / name / source.name
        if link.resolve() == source:
            continue
        if link.exists():
            raise UserError(f"The channel '{name}' cannot be set up, because {link} already holds data. Move it away.")
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(source)


def for_script(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in hyperparameters.items() if not key.startswith("sagemaker_")}


def script_arguments(hyperparameters: Mapping[str, Any]) -> list[str]:
    arguments = []
    for key, value in sorted(for_script(hyperparameters).items()):
        text = ",".join(f"{k}={v}" for k, v in sorted(value.items())) if isinstance(value, dict) else value
        arguments += [f"--{key}" if len(key) > 1 else f"-{key}", "" if text is None else str(text)]
    return arguments


def variables(
    base: Path, script: Path, hyperparameters: Mapping[str, Any], channels: list[str], resources: Mapping[str, Any]
) -> dict[str, str]:
    own, folders = for_script(hyperparameters), {name: str(base / "input/data" / name) for name in channels}
    values: dict[str, Any] = {
        "model_dir": str(base / "model"),
        "input_dir": str(base / "input"),
        "input_config_dir": str(base / "input/config"),
        "output_dir": str(base / "output"),
        "output_data_dir": str(base / "output/data"),
        "output_intermediate_dir": str(base / "output/intermediate"),
        **resources,
        "resource_config": resources,
        "input_data_config": dict.fromkeys(channels, _CHANNEL),
        "num_cpus": machine.cpu_count(),
        "num_gpus": machine.gpu_count(),
        "user_entry_point": script.name,
        "module_name": script.stem,
        "module_dir": str(script.parent),
        "log_level": 20,
    }
    values["training_env"] = values | {"hyperparameters": own, "channel_input_dirs": folders, "job_name": base.name}
    values |= {"hps": own, "channels": sorted(channels), "user_args": script_arguments(own), "framework_params": {}}
    values |= {f"channel_{name}": folder for name, folder in folders.items()}
    values |= {f"hp_{key}": value for key, value in own.items()}
    encoded = {f"SM_{name.upper()}": _as_variable(value) for name, value in values.items()}
    return encoded | {BASE_DIR_VARIABLE: str(base), CALLER_DIR_VARIABLE: str(Path.cwd())}


def _as_variable(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
