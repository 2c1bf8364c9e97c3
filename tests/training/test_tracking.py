"""MLflow against a real server on loopback, and Tune's logger callbacks."""

import http.server
import json
import shutil
import socket
import sys
import threading
from types import SimpleNamespace

import httpx
import jobs
import psutil
import pytest

import sagemaker_rl
from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.checkpoints.store import CheckpointStore, TrialIdentity
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.tracking import mlflow_tracker

SWEEP = """
from ray import tune
from ray.tune.logger import JsonLoggerCallback
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

class Broken(tune.Callback):
    def on_trial_result(self, **_):
        raise ConnectionError("the tracker is down")

class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        config = {"train_batch_size": 200, "num_epochs": 1, "num_workers": 0}
        config["lr"] = tune.grid_search([0.1, 0.2])
        training = {"env": "CartPole-v1", "run": "PPO", "stop": {"training_iteration": 2}}
        callbacks = [Broken(), JsonLoggerCallback()]
        return {"training": training | {"config": config, "callbacks": callbacks}}

Launcher().train_main()
"""


@pytest.fixture
def server(tmp_path):
    """Its `start` brings MLflow up at its `uri`."""
    port = jobs.free_port()
    uri = f"http://127.0.0.1:{port}"
    started = []

    def is_up():
        try:
            return httpx.get(f"{uri}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def start():
        from mlflow import MlflowClient

        options = f"server --workers 1 --port {port} --backend-store-uri sqlite:///mlflow.db"
        command = [jobs.BIN / "mlflow", *options.split()]
        variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
        started.append(jobs.Job(tmp_path / "mlflow", command, variables, cwd=tmp_path))
        started[0].wait_for(is_up)
        return MlflowClient(uri)

    yield SimpleNamespace(uri=uri, start=start)
    for job in started:
        parent = psutil.Process(job.process.pid)
        for process in (*parent.children(recursive=True), parent):
            process.kill()


@pytest.mark.slow
def test_a_server_that_was_down_gets_everything_and_a_resume_goes_on_in_the_same_run(
    server, tmp_path
):
    settings = {"launcher.mlflow_uri": server.uri, "launcher.mlflow_experiment": "it's mine"}
    env_config = {"step_s": 0.005, "api_key": "very-secret-key", "odd name (€)": 1}
    options = {"settings": settings, "env_config": env_config}
    first = jobs.train_toy(tmp_path / "ml", config={"lr": 0.01}, **options)
    first.wait_for("MLflow is falling behind. Training goes on.")
    client = server.start()
    first.wait_for("MLflow is up to date again.")
    first.process.terminate()
    last = first.finish(143).manifest["training_iteration"] + 2
    experiment = client.get_experiment_by_name("it's mine").experiment_id
    assert [run.info.status for run in client.search_runs([experiment])] == ["KILLED"]

    stop = {"training_iteration": last}
    second = jobs.train_toy(tmp_path / "ml", stop=stop, config={"lr": 0.02}, **options).finish()
    (run,) = client.search_runs([experiment])
    assert run.info.status == "FINISHED"
    assert run.data.params["training.config.lr"] == "0.01"
    assert run.data.tags["changed.training.config.lr"] == "0.02"
    assert "very-secret-key" not in str(run.data)
    history = client.get_metric_history(run.info.run_id, "episode_reward_mean")
    assert sorted((metric.step, metric.value) for metric in history) == [
        (row["timesteps_total"], row["episode_reward_mean"]) for row in second.metrics
    ]
    model = client.download_artifacts(run.info.run_id, "model", str(tmp_path))
    assert sagemaker_rl.load_policy(model).act([0, 0, 0]) in (0, 1)
    assert json.loads((tmp_path / "model/manifest.json").read_text()) == second.manifest


@pytest.mark.slow
def test_each_trial_of_a_sweep_reaches_mlflow_and_tunes_callbacks(server, tmp_path):
    client = server.start()
    (tmp_path / "sweep.py").write_text(SWEEP)
    settings = {"launcher.mlflow_uri": server.uri}
    job = jobs.train(tmp_path / "ml", tmp_path / "sweep.py", settings=settings).finish()
    assert job.log.count("Broken.on_trial_result failed. Training goes on.") == 1
    runs = client.search_runs([client.get_experiment_by_name("sagemaker_rl").experiment_id])
    by_name = {run.info.run_name: run for run in runs}
    for trial, rate in enumerate([0.1, 0.2]):
        lines = (job.folder / f"output/data/tune/trial_00{trial}/result.json").read_text()
        results = list(map(json.loads, lines.splitlines()))
        assert [(own["config"]["lr"], own["episode_reward_mean"]) for own in results] == [
            (rate, row["episode_reward_mean"]) for row in job.metrics if row["trial"] == trial
        ]
        run = by_name[f"ml trial {trial}"]
        assert run.data.params["training.config.lr"] == str(rate)
        assert bool(client.list_artifacts(run.info.run_id)) == (trial == job.manifest["trial"])


@pytest.fixture
def tracker_for(tmp_path, monkeypatch):
    for name, value in mlflow_tracker._CLIENT_DEFAULTS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path)})
    return lambda **given: mlflow_tracker.MlflowTracker(
        job, LauncherSettings(**given), StopSignal()
    )


@pytest.mark.slow
def test_a_server_that_never_answers_does_not_keep_the_job(
    tracker_for, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(mlflow_tracker, "_LAST_WAIT_S", 0.5)
    store = CheckpointStore(tmp_path, 0)
    store.write_history([{"timestamp": 1, "timesteps_total": 1}])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with tracker_for(mlflow_uri=uri) as tracker:
            tracker.specs = [SimpleNamespace(index=0, store=store, identity=TrialIdentity())]
    assert "MLflow did not get all of this job. It did not answer" in capsys.readouterr().out


@pytest.fixture
def track_two_trials(tracker_for, tmp_path, monkeypatch):
    """Into a folder, which needs no server. Gives the client, and the runs by their trial."""
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = (tmp_path / "mlruns").as_uri()
    shutil.copytree(jobs.FIXTURES / "format_1/model", tmp_path / "model")

    def track():
        with tracker_for(mlflow_uri=uri) as tracker:
            tracker.specs = [spec_with_a_row(tmp_path, index) for index in (0, 1)]
            tracker.published_trial = 0
        client = MlflowClient(uri)
        runs = client.search_runs([client.get_experiment_by_name("sagemaker_rl").experiment_id])
        return client, sorted(runs, key=lambda run: run.info.run_name)

    return track


def spec_with_a_row(folder, index):
    store = CheckpointStore(folder, index)
    store.write_history([{"timestamp": 1, "timesteps_total": 1}])
    algorithm_spec = SimpleNamespace(effective_plan=SimpleNamespace(flat_json=dict))
    return SimpleNamespace(
        index=index, store=store, identity=TrialIdentity(), algorithm_spec=algorithm_spec
    )


def test_mlflow_gets_only_the_files_of_the_manifest(track_two_trials, tmp_path):
    (tmp_path / "model/.env").write_text("mine")
    (tmp_path / "model/link").symlink_to(__file__)
    client, runs = track_two_trials()
    (tmp_path / "copy").mkdir()
    client.download_artifacts(runs[0].info.run_id, "model", str(tmp_path / "copy"))
    listed = json.loads((tmp_path / "model/manifest.json").read_text())["files"]
    assert set(files.stamps(tmp_path / "copy/model")) == {"manifest.json", *listed}


@pytest.mark.parametrize("failing", ["log_artifact", "log_batch"])
def test_runs_end_though_an_upload_fails(track_two_trials, monkeypatch, capsys, failing):
    def fail(*_, **__):
        raise OSError("The disk is full")

    monkeypatch.setattr(f"mlflow.MlflowClient.{failing}", fail)
    assert {run.info.status for run in track_two_trials()[1]} == {"FINISHED"}
    assert "MLflow did not get all of this job" in capsys.readouterr().out


def test_requests_to_sagemakers_mlflow_are_signed_and_name_the_server(
    tracker_for, tmp_path, monkeypatch
):
    arn = "arn:aws:sagemaker:eu-west-1:123456789012:mlflow-tracking-server/mine"
    seen = []

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            self.send_error(400)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", arn)  # So that it is unset again after the test.
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT", endpoint)
        with tracker_for(mlflow_uri=arn) as tracker:
            tracker.specs = [spec_with_a_row(tmp_path, 0)]
        server.shutdown()
    assert seen[-1]["x-mlflow-sm-tracking-server-arn"] == arn
    assert "/eu-west-1/sagemaker-mlflow/" in seen[-1]["Authorization"]


@pytest.mark.parametrize(
    "uri", ["mlruns", "localhost:5000", "http://", "http://127.0.0.1:port", "arn:aws:s3:::bucket"]
)
def test_a_uri_that_cannot_work_is_refused_before_training(tracker_for, tmp_path, monkeypatch, uri):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="MLflow cannot track to"):
        tracker_for(mlflow_uri=uri)


def test_mistakes_are_named_before_training(tracker_for, monkeypatch):
    with pytest.raises(UserError, match="needs a server"):
        tracker_for(mlflow_experiment="mine")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match=r'pip install "\.\[mlflow\]"'):
        tracker_for(mlflow_uri="http://127.0.0.1:9")
    with pytest.raises(UserError, match=r"belong at 'rl\.training\.config\.callbacks'"):
        make_plan({"training": {"env": "a", "run": "PPO", "callbacks": dict}}, {}, cpus=1)
