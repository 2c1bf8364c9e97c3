"""The commands for rollout workers."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from sagemaker_rl.cli import options
from sagemaker_rl.job import closed_output
from sagemaker_rl.job.secrecy import redaction, references


def worker(
    redis_url: Annotated[
        str,
        Option(
            "--redis",
            metavar="URL",
            envvar="SAGEMAKER_RL_REDIS_URL",
            help=(
                "The trainer's rl.launcher.redis_url. Put the password in "
                "SAGEMAKER_RL_REDIS_PASSWORD."
            ),
        ),
    ],
    policy_store: Annotated[
        str,
        Option(
            metavar="FOLDER_OR_URI",
            envvar="SAGEMAKER_RL_POLICY_STORE",
            help="The trainer's rl.launcher.policy_store.",
        ),
    ],
    script_arguments: Annotated[
        list[str] | None,
        Argument(metavar="ARGUMENT", help="After `--`, the arguments for --script."),
    ] = None,
    script: options.EnvScript = None,
    env: options.Env = None,
    env_config: Annotated[
        str | None,
        Option(
            metavar="JSON",
            envvar="SAGEMAKER_RL_ENV_CONFIG",
            help="Entries to add to the trainer's env_config.",
        ),
    ] = None,
    hyperparameters: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The trainer's, in JSON or YAML. The policy store has all but the secret ones.",
        ),
    ] = None,
    index: Annotated[
        int,
        Option(
            metavar="N",
            min=0,
            envvar="JOB_COMPLETION_INDEX",
            help="The env's `env_config.worker_index`.",
        ),
    ] = 0,
    timeout_s: Annotated[
        float,
        Option(
            "--timeout",
            metavar="SECONDS",
            min=1,
            help="How long to wait for a trainer, Redis or the store.",
        ),
    ] = 900,
    wait_for_resume: Annotated[
        bool,
        Option(
            "--wait-for-resume",
            help="If the job is interrupted or fails, wait for it to start again.",
        ),
    ] = False,
    record: Annotated[
        Path | None, Option(metavar="DIR", help="Also write the steps here, as Parquet.")
    ] = None,
) -> None:
    """Make experience for a trainer. It plays the newest policy until training ends."""
    from sagemaker_rl.cli.worker_env import make_env
    from sagemaker_rl.compat import activation
    from sagemaker_rl.config.documents import read_file
    from sagemaker_rl.envs.creators import find_creator
    from sagemaker_rl.evaluation.env_choice import EnvChoice
    from sagemaker_rl.experience.rollout.link import Patience
    from sagemaker_rl.experience.rollout.stream import PASSWORD_VARIABLE, Server
    from sagemaker_rl.experience.rollout.worker import Worker

    closed_output.tolerate()
    redaction.protect_output()
    choice = EnvChoice(
        env, options.read_env_config(env_config), script, script_arguments or (), index
    )
    given = read_file(hyperparameters) if hyperparameters else {}
    redaction.learn(given)
    references.require(choice.config, "--env-config")
    if script and not script.is_file():
        raise typer.BadParameter(f"There is no script at {script}.", param_hint="--script")
    activation.activate()
    sys.path.append(os.getcwd())
    if env and not script:
        find_creator(env)  # A mistyped name must not wait for a trainer.
    server = Server(redis_url, os.environ.get(PASSWORD_VARIABLE))
    patience = Patience(timeout_s, wait_for_resume)
    rollout_worker = Worker(
        server,
        policy_store,
        patience,
        make_env=lambda task: make_env(choice, given, task),
        record_dir=record,
    )
    raise typer.Exit(rollout_worker.run())


def kubernetes(
    name: Annotated[
        str,
        Option(
            "--name", metavar="NAME", help="Names the objects, and the job's folder in --storage."
        ),
    ],
    storage: Annotated[
        str, Option(metavar="S3_URI", help="For the policies, the checkpoints and the model.")
    ],
    image: Annotated[
        str, Option("--image", metavar="IMAGE", help="The training image, in a registry.")
    ],
    script: options.Script = None,
    workers: Annotated[int, Option(metavar="N", min=1, max=1000, help="How many workers.")] = 2,
    worker_image: Annotated[
        str | None,
        Option(
            metavar="IMAGE", help="The workers' image. [default: --image, with the script's env]"
        ),
    ] = None,
    redis_image: Annotated[
        str, Option(metavar="IMAGE", help="Any image with redis-server.")
    ] = "redis:7",
    env: options.Env = None,
    files: Annotated[
        list[Path] | None, Option("--file", metavar="FILE", help="A file to put beside the script.")
    ] = None,
    secret_variables: Annotated[
        list[str] | None,
        Option(
            "--secret", metavar="VARIABLE", help="A variable of this shell for the job's Secret."
        ),
    ] = None,
    assignments: options.Assignments = None,
    hyperparameters: options.HyperparameterFile = None,
    preset: options.Preset = None,
) -> None:
    """Print manifests for Redis, a trainer and its workers.

    They hold secrets: pipe them to `kubectl apply --server-side -f -`.
    """
    from sagemaker_rl.cli.kubernetes import Deployment

    script, values, channels = options.read_job(script, preset, hyperparameters, assignments)
    if channels:
        raise typer.BadParameter("These manifests have no channels.", param_hint="SCRIPT")
    deployment = Deployment(
        name=name,
        script=script,
        files=files or [],
        hyperparameters=values,
        storage=storage,
        image=image,
        worker_image=worker_image,
        redis_image=redis_image,
        workers=workers,
        env=env,
        secret_variables=secret_variables or [],
    )
    print(deployment.manifests(), end="")
