"""Sees to it that SageMaker keeps what a job wrote to `output/intermediate`."""

from __future__ import annotations

import shutil

from sagemaker_rl.job import growing_files
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.log import warn

_TOOLKITS_STAGING = ".tmp.sagemaker_s3_sync"


def finish(job: Job) -> None:
    """Only `RLEstimator` has the toolkit upload the folder. Every job uploads `output/data`."""
    growing_files.close_all()
    folder = job.intermediate_dir
    is_uploaded = (folder / _TOOLKITS_STAGING).is_dir()
    if is_uploaded or not job.is_on_sagemaker or not any(folder.glob("*")):
        return
    try:
        shutil.copytree(
            folder,
            job.output_data_dir / "intermediate",
            ignore_dangling_symlinks=True,
            dirs_exist_ok=True,
        )
    except OSError as error:
        warn(f"{folder} could not be copied to {job.output_data_dir}: {error}")
