"""Jobs that earlier releases ran still act as they did, and train on."""

import shutil
import tarfile

import jobs
import numpy as np
import pytest
from starts import Output
from train_stored import KINDS, experiment

from sagemaker_rl.model import spaces
from sagemaker_rl.model.loading import load_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for path in jobs.FIXTURES.glob("format_*/jobs.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder, filter="data")
    return folder


def test_a_model_with_a_fingerprint_and_no_observations_trains_on(shared_ray, tmp_path, capsys):
    with tarfile.open(jobs.FIXTURES / "checkpoint_format_2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    output = Output(tmp_path)
    before = outputs_of(output.model)
    options = {"evaluation_interval": 1, "observation_filter": "MeanStdFilter"}
    assert output.start("CartPole-v1", 1, **options).trained == []
    np.testing.assert_allclose(outputs_of(output.model), before, rtol=1e-4, atol=1e-5)
    assert output.start("CartPole-v1", 2, **options).manifest["timesteps_total"] == 80
    assert "The problem has changed" not in capsys.readouterr().out


def outputs_of(model):
    outputs = []
    for graph in load_model(model).graphs.values():
        parts = [
            leaf.example()[np.newaxis] for _, leaf in spaces.leaves(graph.entry.observation_space)
        ]
        prediction = graph.run(parts, graph.read_states([None]), None)
        outputs += [
            *prediction.action_parts,
            *([] if prediction.parameters is None else [prediction.parameters]),
        ]
    return np.concatenate([np.ravel(output) for output in outputs])


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_job_publishes_the_same_model_and_trains_on(
    shared_ray, stored, tmp_path, capsys, kind
):
    output = Output(shutil.copytree(stored / kind, tmp_path / "ml"))
    before = output.manifest
    output.start_experiment(experiment(kind))
    assert output.trained == []
    np.testing.assert_allclose(
        outputs_of(output.model), outputs_of(stored / kind / "model"), rtol=1e-4, atol=1e-5
    )
    for key in (
        "algorithm",
        "env",
        "env_setup",
        "policies",
        "trial",
        "timesteps_total",
        "episode_reward_mean",
    ):
        assert output.manifest[key] == before[key]

    output.start_experiment(experiment(kind, iterations=2))
    assert output.manifest["training_iteration"] == 2
    assert output.manifest["timesteps_total"] > before["timesteps_total"]
    if output.trainer.algorithm.local_replay_buffer is not None:
        # NEC holds back the steps of an n-step return.
        assert output.buffer_at_start >= before["timesteps_total"] - 4
    assert "Changed since the checkpoint: rl.training.config" not in capsys.readouterr().out
    # What this release saved holds only state, and can be trained on in turn.
    latest = output.trainer.saved.folder
    assert not [path for path in latest.rglob("*.pkl") if b"sagemaker_rl." in path.read_bytes()]
    output.start_experiment(experiment(kind, iterations=3))
    assert output.manifest["training_iteration"] == 3
