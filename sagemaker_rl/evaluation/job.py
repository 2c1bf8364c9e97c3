"""Evaluation as a SageMaker job, with the flags and output lines of the 2019 `evaluate-ray.py`."""

from __future__ import annotations

import argparse
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sagemaker_rl.config import value_types
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.evaluate_model import evaluate
from sagemaker_rl.evaluation.interruption import until_stopped
from sagemaker_rl.evaluation.results import episode_line
from sagemaker_rl.job import exit_codes, files, intermediate_output
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.secrecy import redaction

RESULT = "evaluation.json"
_RESULT_START = re.compile(rb'{\n  "episodes": \d+,\n  "mean_reward": ')


def job_main() -> None:
    """Evaluates the model in the channel `model`, as the job's hyperparameters say."""
    redaction.protect_output()
    with exit_codes.failures_reported():
        redaction.learn([current_job().hyperparameters, sys.argv])
        job = current_job()
        options = _options()
        _check_is_ours(job.output_data_dir / RESULT)
        model = Path(options.checkpoint or job.channel_dir("model"))
        # The 2019 default, `<channel>/checkpoint`, is not there if the channel holds an archive.
        model = model.parent if model.name == "checkpoint" and not model.exists() else model
        if not model.exists() and not str(options.checkpoint).startswith("s3://"):
            raise UserError(f"There is no model at {model}. Give the job a channel named 'model'.")
        config = _rllib_config(options.config, job.hyperparameters.get("config"))
        dropped = ["--algorithm"] if options.algorithm else []
        dropped += set(config) - {"env", "env_config"}
        for name in dropped:
            print(f"Dropped {name}: the model holds all that its policy needs.")
        play = functools.partial(
            evaluate,
            model if model.exists() else options.checkpoint,
            episodes=options.evaluate_episodes,
            seed=options.seed,
            env=options.env or config.get("env"),
            env_config=config.get("env_config"),
            script=options.script,
            baseline=options.baseline,
            video_dir=job.intermediate_dir / "videos" if options.video else None,
            on_episode=lambda reward, steps: print(episode_line(reward, steps), flush=True),
        )
        result, exit_code = until_stopped(play)
        print(*result.summary_lines(), sep="\n", flush=True)
        job.output_data_dir.mkdir(parents=True, exist_ok=True)
        files.write_json(job.output_data_dir / RESULT, result.to_json())
        intermediate_output.finish(job)
    if exit_code:
        raise SystemExit(exit_code)


def _check_is_ours(file: Path) -> None:
    if file.exists() and not _RESULT_START.match(file.read_bytes()):
        raise UserError(f"The result would replace {file}, which we did not write. Move it away.")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=job_main.__doc__, exit_on_error=False)
    parser.add_argument(
        "--checkpoint", type=value_types.text, help="The model. By default the channel 'model'."
    )
    parser.add_argument("--algorithm", help="Not needed: the model knows.")
    parser.add_argument(
        "--env", type=value_types.text, help="An env id or MODULE:FACTORY. By default the model's."
    )
    parser.add_argument(
        "--evaluate_episodes", type=_whole_number, default=10, help="How many episodes to play."
    )
    parser.add_argument("--config", help="JSON with `env` or `env_config`.")
    parser.add_argument(
        "--script", type=value_types.text, help="The training script, if the env is a custom one."
    )
    parser.add_argument(
        "--baseline", type=value_types.text, help="Compare with random, MODULE:FUNCTION or a model."
    )
    parser.add_argument("--seed", type=_whole_number, help="The same seed gives the same result.")
    parser.add_argument("--video", type=_switch, nargs="?", const=True, help="Record MP4 files.")
    try:
        options, unknown = parser.parse_known_args()
    except argparse.ArgumentError as error:
        raise UserError(f"{error}.") from None
    for flag in unknown:
        if re.fullmatch(r"--?[A-Za-z_][\w.-]*", flag):
            print(f"Dropped {flag}: evaluation has no such setting.")
    return options


def _whole_number(text: str) -> int:
    return int(_converted(value_types.integer(0), text))


def _switch(text: str) -> bool:
    return bool(_converted(value_types.boolean, text))


def _converted(convert: Callable[[str], Any], text: str) -> Any:
    try:
        return convert(text)
    except value_types.WrongValue as problem:
        raise argparse.ArgumentTypeError(f"must be {problem.expected}, not {text!r}") from None


def _rllib_config(flag: str | None, hyperparameter: Any) -> dict[str, Any]:
    """The toolkit writes a dictionary on the command line in a form that cannot be read back."""
    config = value_types.decode(hyperparameter or flag or "{}")
    if not isinstance(config, dict):
        raise UserError('--config must be a JSON object, such as {"env_config": {"size": 5}}.')
    return config
