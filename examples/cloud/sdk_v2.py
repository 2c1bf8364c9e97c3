"""Trains, tunes, evaluates and hosts ../cartpole.py on SageMaker, with version 2 of its Python SDK.

python sdk_v2.py train --role ROLE_ARN --bucket BUCKET --repository ECR_REPOSITORY_URI
"""

import argparse
from pathlib import Path

from sagemaker.deserializers import JSONDeserializer
from sagemaker.model import Model
from sagemaker.predictor import Predictor
from sagemaker.rl import RLEstimator
from sagemaker.serializers import JSONSerializer
from sagemaker.tuner import ContinuousParameter, HyperparameterTuner, IntegerParameter
from sagemaker.utils import unique_name_from_base

from sagemaker_rl import sdk

INSTANCE = "ml.c5.2xlarge"


def estimator_for(script: str, options: argparse.Namespace, **more: object) -> RLEstimator:
    return RLEstimator(
        entry_point=script,
        source_dir=str(Path(__file__).parent.parent),
        image_uri=f"{options.repository}:cpu",
        role=options.role,
        instance_type=INSTANCE,
        output_path=f"s3://{options.bucket}/cartpole",
        code_location=f"s3://{options.bucket}/cartpole",
        **{"instance_count": 1, "metric_definitions": sdk.metric_definitions(), **more},
    )


def train(options: argparse.Namespace) -> None:
    """On two spot instances.

    A job resumes from the checkpoints that it finds, so give each job a prefix of its own.
    """
    name = unique_name_from_base("cartpole")
    estimator = estimator_for(
        "cartpole.py",
        options,
        instance_count=2,
        hyperparameters={"rl.training.config.lr": 0.0005},
        use_spot_instances=True,
        max_run=3600,
        max_wait=7200,
        checkpoint_s3_uri=f"s3://{options.bucket}/cartpole/{name}/checkpoints/",
    )
    estimator.fit(job_name=name, wait=False)
    print(f"Started {name}.")


def tune(options: argparse.Namespace) -> None:
    HyperparameterTuner(
        estimator_for(
            "cartpole.py", options, hyperparameters={"rl.training.stop.timesteps_total": 20_000}
        ),
        objective_metric_name="episode_reward_mean",
        metric_definitions=sdk.metric_definitions(),
        hyperparameter_ranges={
            "rl.training.config.lr": ContinuousParameter(1e-5, 1e-2, scaling_type="Logarithmic"),
            "rl.training.config.num_epochs": IntegerParameter(2, 20),
        },
        max_jobs=12,
        max_parallel_jobs=3,
    ).fit(wait=False)


def evaluate(options: argparse.Namespace) -> None:
    estimator = estimator_for("evaluate.py", options, hyperparameters={"evaluate_episodes": 100})
    estimator.fit({"model": options.model}, wait=False)


def model_for(options: argparse.Namespace) -> Model:
    return Model(
        f"{options.repository}:serving", options.model, options.role, predictor_cls=Predictor
    )


def deploy(options: argparse.Namespace) -> None:
    predictor = model_for(options).deploy(1, "ml.c5.large", JSONSerializer(), JSONDeserializer())
    try:
        print(predictor.predict({"instances": [[0.0, 0.1, 0.02, -0.3]]}))
    finally:
        predictor.delete_endpoint()


def transform(options: argparse.Namespace) -> None:
    """Answers each line of the files under s3://BUCKET/observations with an action."""
    output = f"s3://{options.bucket}/actions"
    transformer = model_for(options).transformer(
        1, "ml.c5.xlarge", assemble_with="Line", output_path=output
    )
    transformer.transform(
        f"s3://{options.bucket}/observations",
        content_type="text/csv",
        split_type="Line",
        wait=False,
    )


if __name__ == "__main__":
    steps = {step.__name__: step for step in (train, tune, evaluate, deploy, transform)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    for flag in ("--role", "--bucket", "--repository"):
        parser.add_argument(flag, required=True)
    parser.add_argument(
        "--model", help="The s3:// URI of a model.tar.gz, for evaluate, deploy and transform."
    )
    given = parser.parse_args()
    steps[given.step](given)
