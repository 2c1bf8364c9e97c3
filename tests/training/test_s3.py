"""Checkpoints and the model on S3, against a local server behind a gate that can refuse
requests.
"""

import io
import json
import ssl
import tarfile
import threading
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, urlsplit

import jobs
import pytest
import urllib3

from sagemaker_rl.config.plan import Score
from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.experience.rollout.store import PolicyStore, StoreError
from sagemaker_rl.job.s3 import S3Error, S3Folder
from sagemaker_rl.model.location import model_folder
from sagemaker_rl.sage_cluster_communicator import SageClusterCommunicator
from sagemaker_rl.training.checkpoints import s3_sync
from sagemaker_rl.training.checkpoints.s3_mirror import S3Mirror
from sagemaker_rl.training.checkpoints.store import CheckpointStore, Record
from sagemaker_rl.training.prepare.experiment_dict import make_plan

URI = "s3://jobs/run-1"


def save(folder, iteration, began=0, reward=0, keep=2):
    store = CheckpointStore(folder, 0)
    store.folder.mkdir(parents=True, exist_ok=True)
    metrics = {"training_iteration": iteration, "timestamp": began + iteration, "reward": reward}
    store.append_history(metrics)

    def write(checkpoint):
        for name in ("weights.pkl", "replay_buffer.pkl"):
            (checkpoint / name).write_text(f"{name} {iteration}")

    store.save(Record(metrics, {}, {}), write)
    store.prune(keep, Score("reward"))
    return store


def mirror_of(folder):
    mirror = S3Mirror(folder, S3Folder(URI))
    mirror.restore()
    return mirror


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_mirror_follows_saving_and_pruning_and_touches_nothing_else(gate, tmp_path):
    bucket = S3Folder("s3://jobs")
    others = {
        "run-10/trial_000/checkpoint_000009/checkpoint.json",
        "run-1/model.tar.gz",
        "run-1/trial_000/notes.txt",
    }
    for name in (*others, "run-1/trial_000/checkpoint_000007/torn.pkl"):
        bucket.write(name, b"")
    mirror = mirror_of(tmp_path / "a")
    for iteration in (1, 2, 3):
        store = save(tmp_path / "a", iteration, reward=iteration == 1)
        mirror.push()
    (tmp_path / "a/sweep.json").write_text("{}")
    store.mark_stopped()
    mirror.push()

    assert set(bucket.names()) == others | {f"run-1/{name}" for name in tree(tmp_path / "a")}
    second = [
        (method, path.rpartition("/")[2])
        for method, path, _ in gate.passed
        if "checkpoint_000002" in path
    ]
    assert second[2:4] == [("PUT", "checkpoint.json"), ("DELETE", "checkpoint.json")]
    fresh = mirror_of(tmp_path / "b")
    assert tree(tmp_path / "b") == tree(tmp_path / "a")
    gate.passed.clear()
    fresh.push()
    assert not gate.passed


def test_a_long_history_is_sent_in_parts_and_comes_back_whole(gate, tmp_path):
    def history_on_s3(name):
        mirror_of(tmp_path / name)
        return CheckpointStore(tmp_path / name, 0).history()

    mirror = mirror_of(tmp_path / "a")
    store = save(tmp_path / "a", 1)
    for iteration in range(2, 61):
        store.append_history({"training_iteration": iteration, "timestamp": 1, "x": "x" * 20_000})
        save(tmp_path / "a", iteration)
        mirror.push()
    assert gate.bytes_received < 8 * (store.folder / "metrics.jsonl").stat().st_size
    assert len(S3Folder(URI).names("trial_000/metrics.jsonl")) > 2
    assert history_on_s3("b") == store.history()

    # A later start knows no part, and goes on from an earlier checkpoint in another way.
    mirror = mirror_of(tmp_path / "a")
    mirror.push()
    assert history_on_s3("c") == store.history()
    store.discard(store.latest())
    store.recover()
    save(tmp_path / "a", 60, reward=5)
    mirror.push()
    assert history_on_s3("d") == store.history()


def test_the_right_to_list_is_named_when_a_missing_key_is_refused(gate):
    store = PolicyStore(URI, patience_s=0)
    assert store.pointer() is None
    gate.refuse = lambda *_: (403, "AccessDenied")
    with pytest.raises(StoreError, match=r"current\.json.*s3:ListBucket on the bucket"):
        store.pointer()


def test_a_checkpoint_that_cannot_be_read_is_kept_on_s3_too(gate, tmp_path):
    mirror = mirror_of(tmp_path / "a")
    store = save(tmp_path / "a", 1)
    save(tmp_path / "a", 2)
    mirror.push()
    (store.folder / "checkpoint_000002/weights.pkl").write_text("damaged")
    store.recover()
    mirror.push()
    assert S3Folder(URI).read("unreadable/trial_000/checkpoint_000002-1/weights.pkl") == b"damaged"
    mirror_of(tmp_path / "b")
    assert CheckpointStore(tmp_path / "b", 0).latest().iteration == 1


@pytest.mark.parametrize("name", ["weights.pkl", "replay_buffer.pkl"])
def test_a_file_that_is_lost_on_disk_comes_back_from_s3(gate, tmp_path, name):
    file = save(tmp_path, 1).latest().folder / name
    mirror_of(tmp_path).push()
    file.unlink()
    mirror_of(tmp_path)
    assert file.read_text() == f"{name} 1"


def test_checkpoint_that_is_pruned_during_its_upload_still_arrives_whole(gate, tmp_path):
    mirror = mirror_of(tmp_path / "a")
    store = save(tmp_path / "a", 1, keep=1)

    def prune_once(*_):
        if store.latest().iteration == 1:
            save(tmp_path / "a", 2, reward=1, keep=1)

    gate.refuse = prune_once
    mirror.push()
    assert not (store.folder / "checkpoint_000001").exists()
    mirror_of(tmp_path / "b")
    assert CheckpointStore(tmp_path / "b", 0).latest().iteration == 1


def test_the_side_that_is_further_along_wins_but_two_runs_are_never_mixed(gate, tmp_path):
    behind = save(tmp_path / "behind", 1)
    ahead = save(tmp_path / "ahead", 1)
    mirror_of(tmp_path / "behind").push()
    save(tmp_path / "ahead", 2)
    gate.passed.clear()
    mirror_of(tmp_path / "ahead").push()
    assert not [
        path for method, path, _ in gate.passed if method == "PUT" and "checkpoint_000001" in path
    ]
    mirror_of(tmp_path / "behind")
    assert (behind.latest().iteration, behind.history()) == (2, ahead.history())
    save(tmp_path / "other", 5, began=1000)
    with pytest.raises(UserError, match="two different runs"):
        mirror_of(tmp_path / "other")


@pytest.fixture
def without_keys(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))


@pytest.mark.parametrize("source", ["file", "process"])
def test_expired_credentials_are_replaced(gate, without_keys, tmp_path, source):
    def issue(key):
        if source == "file":
            (tmp_path / "credentials").write_text(
                f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n"
            )
            return
        # Far off, so that boto3 sees no reason of its own to ask again.
        expiry = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
        document = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": expiry}
        (tmp_path / "issued").write_text(json.dumps(document))
        (tmp_path / "config").write_text(f"[default]\ncredential_process=cat {tmp_path}/issued\n")

    issue("old")
    folder = S3Folder(URI)
    folder.write("before", b"")
    gate.refuse = lambda _method, _path, key: key == "old" and (400, "ExpiredToken")
    rotation = threading.Timer(0.4, issue, ["new"])
    rotation.start()
    (tmp_path / "large").write_bytes(content := bytes(range(256)) * 36_000)  # It goes up in parts.
    with (tmp_path / "large").open("rb") as file:
        folder.upload("after", file)
    assert folder.read("after") == content
    assert gate.passed[-1][2] == "new"


def test_lasting_error_is_reported_when_patience_ends(gate):
    gate.refuse = lambda *_: (400, "ExpiredToken")
    with pytest.raises(S3Error, match=r"Cannot write s3://jobs/run-1/x: .*ExpiredToken"):
        S3Folder(URI, patience_s=0.2).write("x", b"")


def test_a_tls_error_in_the_middle_of_a_body_is_outlasted(gate, monkeypatch):
    S3Folder(URI).write("x", b"content")
    errors = [ssl.SSLError("decryption failed or bad record mac")]
    read = urllib3.HTTPResponse._fp_read

    def read_or_fail(*arguments, **options):
        if errors:
            raise errors.pop()
        return read(*arguments, **options)

    monkeypatch.setattr(urllib3.HTTPResponse, "_fp_read", read_or_fail)
    assert S3Folder(URI).read("x") == b"content"
    assert not errors


def test_only_whole_folders_are_listed_as_a_directory_bucket_demands(gate, tmp_path):
    def refuse(_method, path, _key):
        (prefix,) = parse_qs(urlsplit(path).query).get("prefix", ["/"])
        return None if prefix.endswith("/") else (400, "InvalidRequest")

    gate.refuse = refuse
    save(tmp_path / "a", 1)
    mirror_of(tmp_path / "a").push()
    mirror_of(tmp_path / "b")
    assert tree(tmp_path / "b") == tree(tmp_path / "a")
    assert S3Folder(URI).names("trial_000/m") == ["trial_000/metrics.jsonl"]


def test_a_model_is_downloaded_in_spite_of_a_passing_error(gate):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.add(jobs.FIXTURES / "format_1/model/manifest.json", "manifest.json")
    S3Folder(URI).write("model.tar.gz", archive.getvalue())
    refusals = [(400, "ExpiredToken")]
    gate.refuse = lambda *_: refusals and refusals.pop()
    with model_folder(f"{URI}/model.tar.gz") as folder:
        assert [path.name for path in folder.iterdir()] == ["manifest.json"]
    assert not refusals


def test_signals_of_2019_scripts_outlast_a_passing_error(gate, tmp_path, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    communicator = SageClusterCommunicator()
    with pytest.raises(UserError, match="s3_bucket"):
        communicator.create_s3_signal("ready")
    communicator.s3_bucket = "jobs"
    communicator.s3_prefix = "run-1/"
    with pytest.raises(TimeoutError, match="CONFIG_DONE"):
        communicator.wait_for_signals(["CONFIG_DONE"], timeout=0)
    refusals = [(400, "ExpiredToken")]
    gate.refuse = lambda *_: refusals and refusals.pop()
    communicator.write_host_config("127.0.0.1", "algo-1")
    assert communicator.get_master_config() == ("127.0.0.1", "algo-1")
    assert S3Folder(URI).names("dist-ray/config/") == [
        "dist-ray/config/CONFIG_DONE",
        "dist-ray/config/MASTER_IP.json",
    ]


def test_access_is_checked_at_the_start(gate, tmp_path):
    kept = s3_sync.S3Sync(tmp_path)
    with pytest.raises(UserError, match=r"`rl.launcher.model_uri` cannot be used.*NoSuchBucket"):
        kept.open(LauncherSettings(model_uri="s3://absent/run"))
    gate.refuse = lambda method, *_: method == "DELETE" and (403, "AccessDenied")
    kept.open(LauncherSettings(model_uri=URI))
    with pytest.raises(
        UserError, match=r"`rl.launcher.checkpoint_uri` cannot be used. Cannot delete.*AccessDenied"
    ):
        kept.open(LauncherSettings(checkpoint_uri=URI))
    with pytest.raises(SettingError, match="s3://bucket/folder"):
        make_plan(
            {"training": {"run": "PPO", "env": "CartPole-v1"}},
            {"rl.launcher.model_uri": "/tmp/model"},
            1,
        )


def test_outage_is_outlasted_and_what_is_missing_at_the_end_is_a_failure(
    gate, tmp_path, monkeypatch, capsys
):
    def wait_for(text):
        deadline = time.monotonic() + 30
        while text not in capsys.readouterr().out:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    monkeypatch.setattr(s3_sync, "_POLL_S", 0.05)
    monkeypatch.setattr(s3_sync, "_BRIEF_PATIENCE_S", 0)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/manifest.json").write_text('{"status": "completed", "files": {}}')
    kept = s3_sync.S3Sync(tmp_path / "checkpoints")
    kept.open(LauncherSettings(checkpoint_uri=URI, model_uri=f"{URI}/best.tar.gz"))
    gate.refuse = lambda *_: (503, "SlowDown")
    save(tmp_path / "checkpoints", 1)
    wait_for("falling behind. Training goes on.")
    gate.refuse = lambda _method, path, _key: path.endswith(".tar.gz") and (403, "AccessDenied")
    wait_for("up to date again")

    save(tmp_path / "checkpoints", 2)
    (failure,) = kept.flush(tmp_path / "model", in_a_hurry=False)
    assert failure.startswith(
        f"S3 did not get all of {tmp_path}/model. Cannot write {URI}/best.tar.gz"
    )
    assert "trial_000/checkpoint_000002/checkpoint.json" in S3Folder(URI).names()
    gate.refuse = lambda *_: None
    assert kept.flush(tmp_path / "model", in_a_hurry=False) == []
    S3Folder(URI).download("best.tar.gz", tmp_path / "copy")
    with tarfile.open(tmp_path / "copy") as archive:
        assert archive.getnames() == ["manifest.json"]


@pytest.mark.slow
def test_job_on_one_machine_fails_if_its_model_does_not_arrive(gate, tmp_path):
    gate.refuse = lambda _method, path, _key: path.endswith(".tar.gz") and (403, "AccessDenied")
    settings = {"launcher.checkpoint_uri": URI, "launcher.model_uri": URI}
    job = jobs.train_toy(tmp_path / "ml", stop={"training_iteration": 1}, settings=settings).finish(
        code=1
    )
    assert job.failure.startswith(f"S3 did not get all of {job.model}.")
    assert "trial_000/checkpoint_000001/checkpoint.json" in S3Folder(URI).names()
