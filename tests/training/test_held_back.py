"""A good model is never replaced by a worse-founded one, and nothing private goes with a model."""

import json
import pickle
import tarfile

import gymnasium
import numpy as np
import pytest
from starts import Output, contents
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job.s3 import S3Folder
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.report.run_folder import RunFolder

URI = "s3://jobs/live"
PASSES, MISSES = {"required_reward": -1000}, {"required_reward": 1000}


@pytest.fixture
def output(shared_ray, gate, tmp_path):
    return Output(tmp_path / "ml")


def start(output, iterations, launcher=None, run="PPO", **config):
    launcher = {"model_uri": URI, **(launcher or {})}
    if "required_reward" in launcher:
        launcher["test_episodes"] = 2
    return output.start(Corridor, iterations, run, launcher=launcher, **config)


def test_a_model_that_misses_crashes_or_is_interrupted_leaves_the_one_that_passed(output):
    passed = contents(start(output, 1, PASSES).model)
    archive = S3Folder(URI).read("model.tar.gz")
    apart = output.folder / "output/data/held_back_model"

    def check_is_apart(iteration, status):
        assert (contents(output.model), S3Folder(URI).read("model.tar.gz")) == (passed, archive)
        for place in (apart, f"{URI}/model.held-back.tar.gz"):
            manifest = load_model(place).manifest
            assert (manifest.training_iteration, manifest.status) == (iteration, status)

    with pytest.raises(SageMakerRLError, match=r"misses a requirement.*kept apart in"):
        start(output, 2, MISSES)
    check_is_apart(2, "completed")
    assert "misses a requirement" in load_model(apart).manifest.warnings[0]
    report = RunFolder.at(output.folder).read()
    assert report["test"] is None and "kept apart" in report["warnings"][-1]

    output.failure = "The env broke."
    with pytest.raises(SageMakerRLError, match="The env broke"):
        start(output, 3)
    check_is_apart(3, "failed")
    with pytest.warns(UserWarning, match="of a job that failed"):
        load_policy(apart)

    output.failure = None
    output.is_interrupted_at_once = True
    start(output, 4)
    check_is_apart(3, "interrupted")

    output.is_interrupted_at_once = False
    start(output, 4, PASSES)
    manifest = load_model(f"{URI}/model.tar.gz").manifest
    assert (manifest.training_iteration, manifest.passed_test) == (4, True)
    assert not apart.exists()


def test_another_jobs_model_on_s3_stays_even_if_it_cannot_be_read(output, gate, tmp_path):
    start(output, 1)
    archive = S3Folder(URI).read("model.tar.gz")
    with pytest.raises(SageMakerRLError, match="untrained"):
        start(Output(tmp_path / "untrained"), 1, run="DQN", learning_starts=1000)
    gate.refuse = lambda method, *_: method == "GET" and (403, "AccessDenied")
    with pytest.raises(SageMakerRLError, match="misses"):
        start(Output(tmp_path / "missed"), 2, MISSES)
    gate.refuse = lambda *_: None
    assert S3Folder(URI).read("model.tar.gz") == archive


def test_a_first_model_that_misses_is_kept_with_its_verdict_until_one_passes(output):
    with pytest.raises(SageMakerRLError, match="The model is kept in"):
        start(output, 1, MISSES)
    for place in (output.model, f"{URI}/model.tar.gz"):
        assert load_model(place).manifest.passed_test is False
    assert start(output, 1, PASSES).manifest["warnings"] == []


class Customers(Corridor):
    observation_space = gymnasium.spaces.Box(0, 1, (3,))

    def __init__(self, config):
        super().__init__(config)
        self.observation_space = Customers.observation_space

    def reset(self, **options):
        return self.person(), super().reset(**options)[1]

    def step(self, action):
        return self.person(), *super().step(action)[1:]

    def person(self):
        return PEOPLE[self.np_random.integers(len(PEOPLE))]


PEOPLE = np.random.default_rng(0).random((5, 3), np.float32)


@pytest.mark.parametrize("run", ["PPO", "DQN"])
def test_an_upload_holds_only_the_manifests_files_and_no_observation(output, tmp_path, run):
    output.model.mkdir(parents=True)
    (output.model / ".env").write_text("DB_PASSWORD=made-up")
    (tmp_path / "customers.csv").write_text("age\n44\n")
    (output.model / "customers.csv").symlink_to(tmp_path / "customers.csv")
    options = {"launcher": {"model_uri": URI}, "observation_filter": "MeanStdFilter"}
    output.start(Customers, 1, run, **options)
    S3Folder(URI).download("model.tar.gz", tmp_path / "copy")
    with tarfile.open(tmp_path / "copy") as archive:
        sent = {name: archive.extractfile(name).read() for name in archive.getnames()}
    assert set(sent) == {"manifest.json", *json.loads(sent["manifest.json"])["files"]}
    assert not {".env", "customers.csv"} & set(sent)
    rows = [row.astype(kind).tobytes() for row in PEOPLE for kind in (np.float32, np.float64)]
    assert any(row in pickle.dumps(PEOPLE[0]) for row in rows)
    assert not [name for name, content in sent.items() for row in rows if row in content]
    further = Output(tmp_path / "further")
    further.start(Customers, 2, run, {"restore": f"{URI}/model.tar.gz"}, **options)
    assert further.manifest["training_iteration"] == 2
