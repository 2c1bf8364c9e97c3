"""The arguments and the variables that SageMaker's toolkit gives a script."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sagemaker_rl.job import host_limits
from sagemaker_rl.job.context import BASE_DIR_VARIABLE, CALLER_DIR_VARIABLE

CHANNEL = {
    "TrainingInputMode": "File",
    "S3DistributionType": "FullyReplicated",
    "RecordWrapperType": "None",
}


def for_script(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: value for key, value in hyperparameters.items() if not key.startswith("sagemaker_")
    }


def script_arguments(hyperparameters: Mapping[str, Any]) -> list[str]:
    arguments = []
    for key, value in sorted(for_script(hyperparameters).items()):
        if isinstance(value, dict):
            text = ",".join(f"{name}={item}" for name, item in sorted(value.items()))
        else:
            text = "" if value is None else str(value)
        flag = f"--{key}" if len(key) > 1 else f"-{key}"
        arguments += [flag, text]
    return arguments


def variables(
    base: Path,
    script: Path,
    hyperparameters: Mapping[str, Any],
    channels: list[str],
    resources: Mapping[str, Any],
) -> dict[str, str]:
    script_values = for_script(hyperparameters)
    folders = {name: str(base / "input/data" / name) for name in channels}
    values: dict[str, Any] = {
        "model_dir": str(base / "model"),
        "input_dir": str(base / "input"),
        "input_config_dir": str(base / "input/config"),
        "output_dir": str(base / "output"),
        "output_data_dir": str(base / "output/data"),
        "output_intermediate_dir": str(base / "output/intermediate"),
        **resources,
        "resource_config": resources,
        "input_data_config": dict.fromkeys(channels, CHANNEL),
        "num_cpus": host_limits.cpu_count(),
        "num_gpus": host_limits.gpu_count(),
        "user_entry_point": script.name,
        "module_name": script.stem,
        "module_dir": str(script.parent),
        "log_level": 20,
    }
    values["training_env"] = values | {
        "hyperparameters": script_values,
        "channel_input_dirs": folders,
        "job_name": base.name,
    }
    values |= {
        "hps": script_values,
        "channels": sorted(channels),
        "user_args": script_arguments(script_values),
        "framework_params": {},
    }
    values |= {f"channel_{name}": folder for name, folder in folders.items()}
    values |= {f"hp_{key}": value for key, value in script_values.items()}
    encoded = {f"SM_{name.upper()}": _as_variable(value) for name, value in values.items()}
    return encoded | {BASE_DIR_VARIABLE: str(base), CALLER_DIR_VARIABLE: str(Path.cwd())}


def _as_variable(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))
