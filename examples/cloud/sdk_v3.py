"""Trains and tunes ../cartpole.py on SageMaker, with version 3 of its Python SDK.

python sdk_v3.py train --role ROLE_ARN --bucket BUCKET --repository ECR_REPOSITORY_URI
"""

import argparse
from pathlib import Path

from sagemaker.core.helper.session_helper import Session
from sagemaker.core.parameter import ContinuousParameter
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, OutputDataConfig, SourceCode, StoppingCondition
from sagemaker.train.tuner import HyperparameterTuner

from sagemaker_rl import sdk

SOURCE_DIR = str(Path(__file__).parent.parent)


def trainer_for(options: argparse.Namespace, **more: object) -> ModelTrainer:
    return ModelTrainer(
        training_image=f"{options.repository}:cpu",
        role=options.role,
        sagemaker_session=Session(default_bucket=options.bucket),
        base_job_name="cartpole",
        output_data_config=OutputDataConfig(s3_output_path=f"s3://{options.bucket}/cartpole"),
        hyperparameters=sdk.hyperparameters({"rl.training.stop.timesteps_total": 50_000}),
        **more,
    )


def train(options: argparse.Namespace) -> None:
    """On a spot instance. A job that starts again resumes from its checkpoints."""
    trainer = trainer_for(
        options,
        source_code=SourceCode(source_dir=SOURCE_DIR, command=sdk.command("cartpole.py")),
        compute=Compute(
            instance_type="ml.c5.2xlarge", instance_count=1, enable_managed_spot_training=True
        ),
        stopping_condition=StoppingCondition(
            max_runtime_in_seconds=3600, max_wait_time_in_seconds=7200
        ),
    )
    trainer.with_checkpoint_config().with_metric_definitions(
        sdk.metric_definitions(version=3)
    ).train(wait=False)


def tune(options: argparse.Namespace) -> None:
    """The tuner needs `entry_script`.

    It keeps the image's entry point, so a stopped job saves here too.
    """
    trainer = trainer_for(
        options,
        source_code=SourceCode(source_dir=SOURCE_DIR, entry_script="cartpole.py"),
        compute=Compute(instance_type="ml.c5.2xlarge", instance_count=1),
    )
    rates = ContinuousParameter(1e-5, 1e-2, scaling_type="Logarithmic")
    HyperparameterTuner(
        trainer,
        objective_metric_name="episode_reward_mean",
        metric_definitions=sdk.metric_definitions(version=3),
        hyperparameter_ranges={sdk.hyperparameter_name("rl.training.config.lr"): rates},
        max_jobs=12,
        max_parallel_jobs=3,
    ).tune(wait=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("train", "tune"))
    for flag in ("--role", "--bucket", "--repository"):
        parser.add_argument(flag, required=True)
    given = parser.parse_args()
    (train if given.step == "train" else tune)(given)
