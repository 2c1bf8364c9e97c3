"""Starts train.py as a SageMaker job, with version 3 of the SageMaker Python SDK."""

import argparse
import shutil
import tempfile
from pathlib import Path

from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, SourceCode

from sagemaker_rl import sdk


def launch(image: str, role: str, instance_type: str, wait: bool = True) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The job gets this folder, less local runs and hidden files.
        ignored = shutil.ignore_patterns("runs", ".*", "venv", "__pycache__")
        source = shutil.copytree(Path(__file__).parent, f"{scratch}/code", ignore=ignored)
        trainer = ModelTrainer(
            training_image=image,
            role=role,
            source_code=SourceCode(source_dir=source, command=sdk.command("train.py")),
            compute=Compute(instance_type=instance_type, instance_count=1),
        )
        trainer.with_metric_definitions(sdk.metric_definitions(version=3)).train(wait=wait)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", required=True, help="The training image's URI in ECR.")
    parser.add_argument("--role", required=True, help="The ARN of the job's execution role.")
    parser.add_argument("--instance-type", default="ml.c5.2xlarge")
    parser.add_argument("--no-wait", dest="wait", action="store_false", help="Do not show the log.")
    launch(**vars(parser.parse_args()))
