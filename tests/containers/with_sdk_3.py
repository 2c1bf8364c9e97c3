"""Run by the Python that has version 3 of the SDK, in a test's folder: with_sdk_3.py FUNCTION
JSON_ARGUMENTS.
"""

import json
import sys
from pathlib import Path

from engine import TRAINING
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, SourceCode
from sagemaker.train.model_trainer import Mode

from sagemaker_rl import sdk


def train(script, hyperparameters, way, hosts=1):
    start = {"command": sdk.command(script)} if way == "command" else {"entry_script": script}
    trainer = ModelTrainer(
        training_image=TRAINING,
        training_mode=Mode.LOCAL_CONTAINER,
        source_code=SourceCode(source_dir=str(Path.cwd() / "code"), **start),
        compute=Compute(instance_type="local_cpu", instance_count=hosts),
        hyperparameters=sdk.hyperparameters(hyperparameters),
        local_container_root=str(Path.cwd()),
    )
    trainer.with_metric_definitions(sdk.metric_definitions(version=3)).train()


globals()[sys.argv[1]](**json.loads(sys.argv[2]))
