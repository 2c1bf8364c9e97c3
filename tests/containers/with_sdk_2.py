"""Run by the Python that has version 2 of the SDK, in a test's folder: with_sdk_2.py FUNCTION
JSON_ARGUMENTS.
"""

import json
import sys
from pathlib import Path

from engine import SERVING, TRAINING
from sagemaker.deserializers import JSONDeserializer
from sagemaker.estimator import Estimator
from sagemaker.local import LocalSession
from sagemaker.model import Model
from sagemaker.predictor import Predictor
from sagemaker.rl import RLEstimator
from sagemaker.serializers import JSONSerializer

from sagemaker_rl import sdk

HERE = Path.cwd()
ROLE = "arn:aws:iam::111111111111:role/nobody"
session = LocalSession()
session.config = {
    "local": {"local_code": True, "serving_port": int(sys.argv[3]), "container_root": str(HERE)}
}


def fit(kind, script, hyperparameters, hosts=1, channels=None, observation=None):
    estimator = {"Estimator": Estimator, "RLEstimator": RLEstimator}[kind](
        image_uri=TRAINING,
        entry_point=script,
        source_dir=str(HERE / "code"),
        role=ROLE,
        instance_type="local",
        instance_count=hosts,
        output_path=f"file://{HERE}/out",
        code_location="s3://unused/code",  # Without it, `deploy` asks AWS for the name of a bucket.
        hyperparameters=hyperparameters,
        metric_definitions=sdk.metric_definitions(),
        sagemaker_session=session,
    )
    estimator.fit(channels)
    if observation:
        # With `image_uri`, it returns no predictor.
        estimator.deploy(1, "local", endpoint_name="own-image")
        predict(Predictor("own-image", session, JSONSerializer(), JSONDeserializer()), observation)


def predict(predictor, observation):
    try:
        Path("answer.json").write_text(json.dumps(predictor.predict({"instances": [observation]})))
    finally:
        predictor.delete_endpoint()


def host(archive, observation):
    model = Model(SERVING, f"file://{archive}", ROLE, Predictor, sagemaker_session=session)
    predict(model.deploy(1, "local", JSONSerializer(), JSONDeserializer()), observation)
    transformer = model.transformer(
        1, "local", assemble_with="Line", output_path=f"file://{HERE}/actions"
    )
    transformer.transform(
        f"file://{HERE}/observations.csv", content_type="text/csv", split_type="Line", logs=False
    )


globals()[sys.argv[1]](**json.loads(sys.argv[2]))
