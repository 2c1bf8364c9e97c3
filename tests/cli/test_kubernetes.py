"""The manifests, as a real API server on loopback takes them. No pod is run."""

import base64
import json
import os
import shutil
import subprocess

import httpx
import jobs
import pytest
import yaml

from sagemaker_rl.training.prepare.experiment_dict import make_plan

PASSWORD = "pass word\"'$(X)"
KEY = "very-secret-key"
COMMON = ["--name", "pole", "--storage", "s3://bucket/runs/", "--image", "registry.test/rl:cpu"]
SCRIPT = jobs.ROOT / "examples/cartpole.py"
TOKEN = "only-for-this-test"


def manifests(*arguments):
    variables = jobs.user_environment(SAGEMAKER_RL_REDIS_PASSWORD=PASSWORD, LICENCE_KEY=KEY)
    result = jobs.cli("kubernetes", *COMMON, *arguments, env=variables)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def test_secrets_are_only_in_secrets_and_users_text_stays_text():
    env = "sims:make$(LICENCE_KEY)\n---\nkind: Pod"
    documents = manifests(
        SCRIPT, "--secret", "LICENCE_KEY", "--env", env, "--set", f"api_key={KEY}", "--workers", 5
    )
    by_name = {(document["kind"], document["metadata"]["name"]): document for document in documents}
    assert [kind for kind, _ in by_name] == ["Secret"] * 3 + [
        "ConfigMap",
        "Deployment",
        "Service",
        "Job",
        "Job",
    ]
    public = json.dumps([document for document in documents if document["kind"] != "Secret"])
    assert not any(
        text in public for text in (KEY, "pass word", base64.b64encode(KEY.encode()).decode())
    )

    def content(kind, name, field="data"):
        return {
            key: base64.b64decode(text).decode() for key, text in by_name[kind, name][field].items()
        }

    assert content("Secret", "pole-variables") == {
        "SAGEMAKER_RL_REDIS_PASSWORD": PASSWORD,
        "LICENCE_KEY": KEY,
    }
    assert content("ConfigMap", "pole-code", "binaryData") == {"cartpole.py": SCRIPT.read_text()}
    hyperparameters = json.loads(content("Secret", "pole-settings")["hyperparameters.json"])
    settings = make_plan(
        {"training": {"env": "CartPole-v1", "run": "PPO"}}, hyperparameters, 2
    ).launcher
    workers = by_name["Job", "pole-workers"]["spec"]
    assert workers["parallelism"] == 5
    for spec in (workers, by_name["Job", "pole-trainer"]["spec"]):
        pod = spec["template"]["spec"]
        assert {"name": "settings", "secret": {"secretName": "pole-settings"}} in pod["volumes"]
        (rule,) = spec["podFailurePolicy"]["rules"]
        assert rule["action"] == "Ignore"
        assert rule["onPodConditions"] == [{"type": "DisruptionTarget", "status": "True"}]
    assert workers["template"]["spec"]["containers"][0]["args"] == [
        "sagemaker-rl",
        "worker",
        f"--redis={settings.redis_url}",
        f"--policy-store={settings.policy_store}",
        "--hyperparameters=/opt/settings/hyperparameters.json",
        *("--wait-for-resume", f"--env={env.replace('$', '$$')}"),
    ]
    assert settings.model_uri == "s3://bucket/runs/pole/model"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--name", "Pole_1"], "lower-case letters"),
        (["--storage", "/tmp/runs"], "s3://bucket/folder"),
        (["--secret", "NOT_SET"], "NOT_SET, which is not set"),
        (["--secret", f"KEY={KEY}"], "only a variable's name"),
        (["--file", "missing.py"], "no file at missing.py"),
        (
            ["--set", "rl.launcher.model_uri=s3://other/place"],
            "set rl.launcher.model_uri themselves",
        ),
    ],
)
def test_mistakes_are_named(arguments, message):
    result = jobs.cli("kubernetes", SCRIPT, *COMMON, *arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert KEY not in result.stderr


@pytest.fixture
def api(tmp_path):
    path = f"{jobs.BIN.parent / 'kubernetes/bin'}:{os.environ['PATH']}"
    etcd, server = (shutil.which(name, path=path) for name in ("etcd", "kube-apiserver"))
    assert etcd and server, "Run `make test-slow`, which installs etcd and kube-apiserver."
    store = f"http://127.0.0.1:{jobs.free_port()}"
    peer = f"http://127.0.0.1:{jobs.free_port()}"
    port = jobs.free_port()
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "key"], check=True, capture_output=True)
    (tmp_path / "tokens").write_text(f"{TOKEN},test,test,system:masters\n")
    etcd_options = (
        f"--listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
    )
    server_options = (
        f"--etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=certs "
        "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens "
        "--service-account-key-file=key --service-account-signing-key-file=key "
        "--service-account-issuer=test --service-cluster-ip-range=10.0.0.0/24"
    )
    started = [
        jobs.Job(tmp_path / "etcd", [etcd, *etcd_options.split()], cwd=tmp_path),
        jobs.Job(tmp_path / "api", [server, *server_options.split()], cwd=tmp_path),
    ]
    try:
        started[1].wait_for("Serving securely")
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(
            base_url=f"https://127.0.0.1:{port}", headers=headers, verify=False, timeout=60
        ) as client:
            started[1].wait_for(lambda: client.get("/api/v1/namespaces/default").is_success)
            yield client
    finally:
        for job in started:
            job.process.kill()
            job.process.wait()


def kubectl(api, folder, documents, *arguments):
    (folder / "objects.json").write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
    )
    command = [
        jobs.BIN.parent / "kubernetes/bin/kubectl",
        *(f"--server={api.base_url}", f"--token={TOKEN}", "--insecure-skip-tls-verify"),
        *(*arguments, "-f", folder / "objects.json"),
    ]
    return subprocess.run(command, capture_output=True, text=True, env={"HOME": str(folder)})


@pytest.mark.slow
@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="Set it to ray.io_rayjobs.yaml.")
def test_kuberays_schema_accepts_the_example(api, tmp_path):
    with open(os.environ["KUBERAY_CRD"]) as file:
        definition = yaml.safe_load(file)
    assert kubectl(api, tmp_path, [definition], "create").returncode == 0
    example = yaml.safe_load((jobs.ROOT / "examples/kuberay/rayjob.yaml").read_text())
    # The server takes a moment to know the new kind.
    jobs.wait_until(lambda: not kubectl(api, tmp_path, [example], "apply", "--server-side").stderr)
    example["spec"]["rayClusterSpec"]["authOptions"]["mode"] = "tokn"
    assert "tokn" in kubectl(api, tmp_path, [example], "apply", "--server-side").stderr


@pytest.mark.slow
def test_the_api_server_accepts_every_field_and_the_largest_code(api, tmp_path):
    (tmp_path / "table.bin").write_bytes(b"0 " * ((700_000 - SCRIPT.stat().st_size) // 2))
    largest = manifests(SCRIPT, "--name", "large", "--file", tmp_path / "table.bin")
    assert "annotations: Too long" in kubectl(api, tmp_path, largest, "apply").stderr
    applied = kubectl(api, tmp_path, largest, "apply", "--server-side")
    assert applied.returncode == 0, applied.stderr

    def create(document):
        group = "api" if document["apiVersion"] == "v1" else "apis"
        url = f"/{group}/{document['apiVersion']}/namespaces/default/{document['kind'].lower()}s"
        return api.post(url, json=document, params={"fieldValidation": "Strict"})

    documents = manifests(SCRIPT, "--secret", "LICENCE_KEY")
    documents += manifests(
        "--preset=sac-pendulum", "--name", "s" * 40, "--worker-image", "registry.test/rl:worker"
    )
    for answer in map(create, documents):
        assert (answer.status_code, answer.headers.get("Warning")) == (201, None), answer.text
    documents[-1]["spec"]["paralelism"] = 1
    assert 'unknown field \\"spec.paralelism\\"' in create(documents[-1]).text
