"""The commands and their flags."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TextIO

import typer
from typer import Argument, Option

from sagemaker_rl.cli import options, rollout_commands
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.version import VERSION

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 120},
)
Model = Annotated[
    str, Argument(metavar="MODEL", help="A model folder, a model.tar.gz, or an s3:// URI of one.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Take a reinforcement-learning script to a trained, served policy."""


@app.command("train", help="Train on this machine. The validated model goes to DIR/model.")
@app.command(
    "check", help="Check what `train` would do, in seconds and with no cluster. DIR is only read."
)
def _train_or_check(
    context: typer.Context,
    script: options.Script = None,
    output: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="The job's folder. The same one again resumes. [default: a new one under ./runs]",
        ),
    ] = None,
    assignments: options.Assignments = None,
    hyperparameters: options.HyperparameterFile = None,
    channels: Annotated[
        list[str] | None,
        Option(
            "--channel",
            metavar="NAME=PATH",
            help="An input channel. 'checkpoint' is a model to train on from.",
        ),
    ] = None,
    hosts: Annotated[
        int, Option(metavar="N", min=1, max=32, help="Play a job of N hosts on this machine.")
    ] = 1,
    image: Annotated[
        str | None,
        Option(
            "--image", metavar="IMAGE", help="Train in this Docker image, such as sagemaker-rl:cpu."
        ),
    ] = None,
    docker_options: Annotated[
        list[str] | None,
        Option(
            "--docker-option",
            metavar="OPTION",
            help="An option for `docker run`, such as --env=LICENCE_KEY.",
        ),
    ] = None,
    preset: options.Preset = None,
    rollout_workers: Annotated[
        int | None,
        Option(
            metavar="N", min=0, help="Start Redis and N workers, and learn from what they play."
        ),
    ] = None,
) -> None:
    from sagemaker_rl.cli.local import containers, job_folder, processes
    from sagemaker_rl.config.hyperparameters import parse_assignment
    from sagemaker_rl.job.context import new_run_dir

    script, values, paths = options.read_job(script, preset, hyperparameters, assignments)
    if rollout_workers is not None:
        values["rl.launcher.rollout_workers"] = rollout_workers
    paths |= {name: Path(path).expanduser() for name, path in map(parse_assignment, channels or [])}
    job = job_folder.LocalJob.of(script, output or new_run_dir(), values, paths, hosts)
    if docker_options and image is None:
        raise UserError(
            "--docker-option applies only with --image. Add --image, or leave the option out."
        )
    only_check = context.info_name == "check"
    job.check_output_folder(only_check)
    with job.in_scratch_folder() if only_check else contextlib.nullcontext(job) as job:
        if image is not None:
            raise typer.Exit(containers.train(job, image, docker_options or [], only_check))
        raise typer.Exit(processes.check(job) if only_check else processes.train(job))


@app.command()
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The project's folder. It may exist.")],
) -> None:
    """Write a small project to start from. No file is replaced."""
    from sagemaker_rl.cli.init import write_project

    names = write_project(folder)
    print(f"Wrote {', '.join(names)} to {folder}. Its README.md says what to run.")


@app.command()
def presets() -> None:
    """List the settings for `train --preset`. Each has a bar for the mean reward, and a budget."""
    from rich.console import Console
    from rich.table import Table

    from sagemaker_rl.config.presets import all_presets

    table = Table("NAME", "ALGORITHM", "ENV", "BAR", "BUDGET", box=None, pad_edge=False)
    for preset in all_presets().values():
        algorithm = preset.training["run"]
        env = preset.training["env"]
        table.add_row(preset.name, algorithm, env, f"{preset.bar:g}", preset.budget_in_words)
    # Wider than the table, so that a narrow terminal cuts no name short.
    Console(width=200, color_system=None).print(table)


@app.command()
def evaluate(
    model: Model,
    episodes: Annotated[int, Option(metavar="N", min=1, help="How many episodes to play.")] = 10,
    seed: Annotated[
        int | None, Option(metavar="S", min=0, help="The same seed gives the same result.")
    ] = None,
    script: options.EnvScript = None,
    env: options.Env = None,
    env_config: Annotated[
        str | None,
        Option(metavar="JSON", help="Entries to add to the env_config that training used."),
    ] = None,
    horizon: Annotated[
        int | None, Option(metavar="STEPS", min=1, help="End each episode after this many.")
    ] = None,
    video: Annotated[
        Path | None, Option(metavar="DIR", help="Write an MP4 file of each episode here.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print only the result, as JSON.")] = False,
    record: Annotated[
        Path | None, Option(metavar="DIR", help="Write every step here, as Parquet.")
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Draw the actions from the policy's distribution.")
    ] = False,
    epsilon: Annotated[
        float, Option(metavar="P", min=0, max=1, help="The share of actions that are random.")
    ] = 0,
    baseline: Annotated[
        str | None,
        Option(
            metavar="B", help="Compare on the same seeds with `random`, MODULE:FUNCTION or a model."
        ),
    ] = None,
    info: Annotated[
        list[str] | None,
        Option(metavar="KEY", help="Report this entry of the env's `info`. Repeat it for more."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            max=256,
            help="Processes that play. [default: 1, or each CPU for a slow env of Gymnasium's]",
        ),
    ] = None,
    wrappers_applied: Annotated[
        bool,
        Option(
            "--wrappers-applied",
            help="Confirm that the env does the work of training's wrappers that it lacks.",
        ),
    ] = False,
) -> None:
    """Play a model's policy, by default with its best actions, and report its rewards."""
    from sagemaker_rl import evaluation
    from sagemaker_rl.compat import activation
    from sagemaker_rl.evaluation.interruption import until_stopped
    from sagemaker_rl.evaluation.results import episode_line

    config = options.read_env_config(env_config)
    activation.activate()
    sys.path.append(os.getcwd())
    with _only_our_output() as out:
        redaction.protect_output()  # Only now, so that the result's JSON stays whole.

        def print_episode(reward: float, steps: int) -> None:
            print(episode_line(reward, steps), file=out, flush=True)

        play = functools.partial(
            evaluation.evaluate,
            model,
            episodes=episodes,
            seed=seed,
            env=env,
            env_config=config,
            script=script,
            horizon=horizon,
            video_dir=video,
            on_episode=None if as_json else print_episode,
            record=record,
            sample=sample,
            epsilon=epsilon,
            baseline=baseline,
            info=info or (),
            workers=workers,
            show_progress=True,
            wrappers_applied=wrappers_applied,
        )
        result, exit_code = until_stopped(play)
        if as_json:
            print(json.dumps(result.to_json()), file=out)
        else:
            print("\n".join(result.summary_lines()), file=out)
    if record:
        more = ", and those of any unfinished episode," if result.is_interrupted else ""
        print(f"Recorded {sum(result.lengths):,} steps{more} to {record}.", file=sys.stderr)
    raise typer.Exit(exit_code)


@app.command()
def serve(
    model: Model,
    host: Annotated[
        str, Option(metavar="H", help="The address to listen on. 0.0.0.0 is all of them.")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        Option(
            metavar="P",
            min=1,
            max=65535,
            envvar="SAGEMAKER_BIND_TO_PORT",
            help="The port to listen on.",
        ),
    ] = 8080,
    workers: Annotated[
        int | None, Option(metavar="N", min=1, help="Worker processes. [default: one for each CPU]")
    ] = None,
    max_body_mb: Annotated[
        int,
        Option(
            metavar="MB",
            min=0,
            envvar="SAGEMAKER_MAX_PAYLOAD_IN_MB",
            help="The largest request. 0 means 100.",
        ),
    ] = 6,
    log_requests: Annotated[
        bool,
        Option(
            "--log-requests",
            envvar="SAGEMAKER_RL_LOG_REQUESTS",
            help="Print a line of JSON for each request to /invocations.",
        ),
    ] = False,
    wrappers_applied: Annotated[
        bool,
        Option(
            "--wrappers-applied",
            envvar="SAGEMAKER_RL_WRAPPERS_APPLIED",
            help="Confirm that clients apply the env's wrappers that the model does not hold.",
        ),
    ] = False,
) -> None:
    """Host a model over HTTP.

    It has SageMaker's /ping, /invocations and /execution-parameters, with /metadata and /metrics.
    """
    # The BLAS in NumPy would start a thread for each CPU in each worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from sagemaker_rl.serving import server

    server.serve(model, host, port, workers, max_body_mb or 100, log_requests, wrappers_applied)


@app.command()
def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="The output folders of runs, finished or not.")
    ],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="The page to write. [default: report.html]")
    ] = None,
    watch: Annotated[
        bool, Option("--watch", help="Serve it on loopback and keep it current, until Ctrl-C.")
    ] = False,
    port: Annotated[
        int, Option(metavar="P", min=0, max=65535, help="For --watch. 0 takes a free one.")
    ] = 0,
) -> None:
    """Show runs at a glance, and side by side. The result is one self-contained HTML page."""
    from sagemaker_rl.report import page
    from sagemaker_rl.report.run_folder import RunFolder

    runs = RunFolder.all_at(folders)
    if watch:
        from sagemaker_rl.report.watch import serve

        serve(runs, port, output)
    if port:
        raise UserError("--port applies only with --watch. Add --watch, or leave the option out.")
    if output is None and page.is_someone_elses(Path(page.NAME)):
        raise UserError(
            f"{page.NAME} is not one of our reports, so it is not replaced. Name a file with "
            "--output."
        )
    output = output or Path(page.NAME)
    page.write(page.content_of(runs), output)
    print(f"The report is at {output.absolute()}.")


app.command()(rollout_commands.worker)
app.command()(rollout_commands.kubernetes)


@contextlib.contextmanager
def _only_our_output() -> Iterator[TextIO]:
    """Sends what envs print, even from native code or at exit, to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as ours:
        os.dup2(2, 1)
        yield ours


def main() -> None:
    # Standard output may be Kubernetes Secrets, which must stay whole.
    redaction.protect_output(sys.stderr)
    try:
        app(prog_name="sagemaker-rl")
    except Exception as error:
        sys.exit(f"Error: {diagnosis.report(error)}")
