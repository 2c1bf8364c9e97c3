"""The examples for the cloud, against an imitation of AWS on loopback, with each request held to
botocore's model.
"""

import json
import re
from pathlib import Path

import boto3
import httpx
import jobs
import manual
import pytest
import yaml

from sagemaker_rl.job.s3 import S3Folder

SERVICE = "sagemaker"
PLACES = (
    "--bucket",
    "mine",
    "--repository",
    "111111111111.dkr.ecr.us-west-2.amazonaws.com/sagemaker-rl",
)
TRUST = {
    "Effect": "Allow",
    "Principal": {"Service": "sagemaker.amazonaws.com"},
    "Action": "sts:AssumeRole",
}


def problems(value, shape, path):
    """botocore's own check leaves out upper limits, patterns and enumerations."""
    limits = shape.metadata
    kind = shape.type_name
    amount = len(value) if kind in ("string", "list", "map") else value
    if kind != "structure" and not limits.get("min", amount) <= amount <= limits.get("max", amount):
        yield f"{path} is out of range"
    if kind == "string" and shape.enum and value not in shape.enum:
        yield f"{path} is not one of the choices"
    if kind == "string" and "\\p{" not in (pattern := limits.get("pattern", ".*")):
        yield from (
            [] if re.fullmatch(pattern, value, re.DOTALL) else [f"{path} does not match {pattern}"]
        )
    if kind == "structure":
        yield from (
            f"{path}.{name} is missing" for name in shape.required_members if name not in value
        )
        for name, member in value.items():
            yield from problems(member, shape.members[name], f"{path}.{name}")
    for item in value if kind == "list" else ():
        yield from problems(item, shape.member, f"{path}[]")
    for key, item in value.items() if kind == "map" else ():
        yield from (
            *problems(key, shape.key, f"{path}.{key}"),
            *problems(item, shape.value, f"{path}.{key}"),
        )


def problems_of(operation, request):
    return list(
        problems(
            request,
            boto3.client(SERVICE).meta.service_model.operation_model(operation).input_shape,
            "",
        )
    )


@pytest.fixture
def requests_of(with_sdk, s3_endpoint, tmp_path):
    boto3.client("s3").create_bucket(
        Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    policy = json.dumps({"Version": "2012-10-17", "Statement": [TRUST]})
    role = boto3.client("iam").create_role(RoleName="trainer", AssumeRolePolicyDocument=policy)[
        "Role"
    ]["Arn"]

    def run(version, *arguments, script=None):
        recorder = Path(__file__).with_name("recording_requests.py")
        if script is None:
            script = jobs.ROOT / f"examples/cloud/sdk_v{version}.py"
            arguments += PLACES
        with_sdk(version, recorder, script, *arguments, "--role", role).finish()
        requests = dict(map(json.loads, (tmp_path / "requests.jsonl").read_text().splitlines()))
        assert {
            name: found
            for name, request in requests.items()
            if (found := problems_of(name, request))
        } == {}
        return requests

    return run


@pytest.mark.parametrize("version", [2, 3])
def test_spot_training_and_tuning(requests_of, version):
    job = requests_of(version, "train")["CreateTrainingJob"]
    assert job["EnableManagedSpotTraining"]
    assert job["CheckpointConfig"]["S3Uri"].startswith("s3://")
    assert (
        job["StoppingCondition"]["MaxWaitTimeInSeconds"]
        >= job["StoppingCondition"]["MaxRuntimeInSeconds"]
    )
    assert problems_of("CreateTrainingJob", job | {"HyperParameters": {"long": "x" * 2501}})

    tuning = requests_of(version, "tune")["CreateHyperParameterTuningJob"]
    search = tuning["HyperParameterTuningJobConfig"]
    trial = tuning["TrainingJobDefinition"]
    assert search["ParameterRanges"]["ContinuousParameterRanges"][0]["Name"].endswith("lr")
    metrics = [metric["Name"] for metric in trial["AlgorithmSpecification"]["MetricDefinitions"]]
    assert search["HyperParameterTuningJobObjective"]["MetricName"] in metrics
    assert "cartpole.py" in trial["StaticHyperParameters"]["sagemaker_program"]


def test_a_new_project_starts_its_job(requests_of, tmp_path):
    jobs.cli("init", tmp_path / "shop")
    (tmp_path / "shop/runs").mkdir()
    (tmp_path / "shop/runs/local.txt").touch()
    image = f"{PLACES[-1]}:cpu"
    requests = requests_of(3, "--image", image, "--no-wait", script=tmp_path / "shop/launch.py")
    job = requests["CreateTrainingJob"]
    assert job["AlgorithmSpecification"]["TrainingImage"] == image
    (code,) = [channel for channel in job["InputDataConfig"] if channel["ChannelName"] == "code"]
    names = S3Folder(code["DataSource"]["S3DataSource"]["S3Uri"]).names()
    assert {"train.py", "env.py"} <= set(names)
    assert "runs/local.txt" not in names


def test_the_tutorial_starts_its_job(requests_of, tmp_path):
    manual.write_files("tutorial.md", tmp_path)
    job = requests_of(3, "--image", f"{PLACES[-1]}:cpu", script="launch.py")["CreateTrainingJob"]
    assert job["HyperParameters"]["rl__training__stop__timesteps_total"] == "1000000"


def test_evaluation_hosting_and_batch_transform(requests_of, s3_endpoint):
    answer = {"region": "us-west-2", "results": [{"Body": "{}", "ContentType": "application/json"}]}
    httpx.post(
        f"{s3_endpoint}/moto-api/static/sagemaker/endpoint-results", json=answer
    ).raise_for_status()
    for step in ("evaluate", "deploy", "transform"):
        requests = requests_of(2, step, "--model", "s3://mine/model.tar.gz")
    assert requests["CreateTrainingJob"]["InputDataConfig"][0]["ChannelName"] == "model"
    assert requests["CreateModel"]["PrimaryContainer"]["Image"].endswith(":serving")
    assert {"CreateEndpoint", "DeleteEndpoint", "CreateTransformJob"} <= set(requests)


def test_each_step_of_the_buildspec_is_a_make_target():
    phases = yaml.safe_load((jobs.ROOT / "buildspec.yml").read_text())["phases"]
    *_system_packages, install = phases["install"]["commands"]
    commands = [install, *phases["build"]["commands"]]
    targets = re.findall(r"(?m)^([\w-]+):", (jobs.ROOT / "Makefile").read_text())
    assert commands[-1] == "make push"
    assert [command for command in commands if command.partition("make ")[2] not in targets] == []
