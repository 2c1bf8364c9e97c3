"""What the images hold, and how they answer SageMaker's commands."""

import json
import os
import secrets
import shutil
import subprocess

import jobs
import pytest
from engine import CARTPOLE_OBSERVATIONS, SERVING, TRAINING, WORKER, docker

import sagemaker_rl

ASK = """
import json, time, urllib.request as web
for _ in range(300):
    try:
        web.urlopen("http://127.0.0.1:8080/ping")
        break
    except OSError:
        time.sleep(0.1)
headers = {"Content-Type": "application/json"}
request = web.Request("http://127.0.0.1:8080/invocations", BODY, headers)
print(web.urlopen(request).read().decode())
"""


@pytest.fixture
def name():
    name = f"sagemaker-rl-test-{secrets.token_hex(4)}"
    yield name
    docker("rm", "--force", name, check=False)


def size(image):
    return int(docker("image", "inspect", "--format={{.Size}}", image))


@pytest.mark.parametrize("image", [SERVING, WORKER])
def test_image_is_slim(image):
    base = size(os.environ["BASE_IMAGE"])
    assert size(image) - base <= (size(TRAINING) - base) / 4
    installed = docker("run", "--rm", image, "pip", "list", "--format=freeze").lower().split()
    assert {line.partition("==")[0] for line in installed} & {"ray", "torch", "onnxruntime"} == {
        "onnxruntime"
    }
    # SageMaker expects root of a serving image.
    assert (docker("run", "--rm", image, "id", "-u") == "0") == (image == SERVING)
    assert subprocess.call([jobs.ROOT / "containers/check-media-type", image]) == 0


def test_training_image_steps_the_envs_of_2019_and_reaps_orphans():
    program = (
        "import subprocess, time, psutil, gym, roboschool\n"
        "for name in ('LunarLander-v2', 'RoboschoolHopper-v1'):\n"
        "    env = gym.make(name); env.reset(); assert len(env.step(env.action_space.sample())) "
        "== 4\n"
        "subprocess.run('sleep 0.1 &', shell=True); time.sleep(1)\n"
        "print('left:', sorted(p.name() for p in psutil.process_iter()))\n"
    )
    assert "left: ['python', 'tini']" in docker("run", "--rm", TRAINING, "python", "-c", program)


@pytest.mark.parametrize(
    ("image", "mode", "options", "user"),
    [
        (TRAINING, 0o755, [], "0"),
        (SERVING, 0o755, ["--read-only"], "10001"),
        (SERVING, 0o700, [], "10001"),
        (SERVING, 0o755, ["--user=10001"], "10001"),
        (SERVING, 0o755, ["--cap-drop=ALL"], "0"),
    ],
)
def test_serve_gives_the_actions_of_the_model_and_stops_cleanly(
    image, mode, options, user, name, tmp_path
):
    model = shutil.copytree(jobs.FIXTURES / "format_1/model", tmp_path / "model")
    model.chmod(mode)
    observations = CARTPOLE_OBSERVATIONS
    volume = f"--volume={model}:/opt/ml/model:ro"
    docker("run", "--detach", f"--name={name}", volume, *options, image, "serve")
    body = json.dumps({"instances": observations}).encode()
    answer = json.loads(docker("exec", name, "python", "-c", ASK.replace("BODY", repr(body))))
    policy = sagemaker_rl.load_policy(model)
    assert [row["actions"] for row in answer["predictions"]] == [
        policy.act(row) for row in observations
    ]
    processes = docker("top", name, "-o", "pid,uid,args").splitlines()
    assert {line.split()[1] for line in processes if "python" in line} == {user}
    docker("stop", "-t", 30, name)
    assert docker("inspect", "--format={{.State.ExitCode}}", name) == "0"


def test_docker_stop_leaves_a_valid_model_and_the_next_start_resumes(name, tmp_path):
    folder = tmp_path / "ml"
    shutil.copytree(jobs.SCRIPTS, folder / "code")
    jobs.write_inputs(folder, "train_toy.py", "/opt/ml/code", {})
    docker("create", f"--name={name}", f"--user={os.getuid()}", "--env=USER=me", "--env=HOME=/tmp",
           f"--volume={folder}:/opt/ml", TRAINING, "train")  # fmt: skip
    first = jobs.Job(folder, ["docker", "start", "--attach", name]).wait_for(
        "training_iteration: 3,"
    )
    docker("stop", "-t", 120, name)
    saved = first.finish(code=143).manifest
    assert saved["status"] == "interrupted"
    assert (first.model / "1/saved_model.pb").exists()
    assert (
        jobs.evaluate(first.model, "--env", "toy_envs:make_corridor", cwd=jobs.SCRIPTS)["episodes"]
        == 2
    )

    last = saved["training_iteration"] + 2
    more = {"rl.training.stop.training_iteration": last, "rl.launcher.saved_model": False}
    jobs.write_inputs(folder, "train_toy.py", "/opt/ml/code", more)
    second = jobs.Job(folder, ["docker", "start", "--attach", name]).finish()
    assert f"Resuming from iteration {saved['training_iteration']} " in second.log
    assert second.column("training_iteration") == list(range(1, last + 1))


def test_worker_image_plays_for_a_trainer_and_records(name, redis, tmp_path):
    store = tmp_path / "store"
    password = {"SAGEMAKER_RL_REDIS_PASSWORD": redis.server.password}
    store.mkdir()
    settings = {
        "launcher.redis_url": redis.url,
        "launcher.policy_store": str(store),
        "training.stop.training_iteration": 2,
    }
    options = [
        f"--name={name}",
        "--network=host",
        f"--volume={store}:/store:ro",
        "--env=SAGEMAKER_RL_REDIS_PASSWORD",
    ]
    arguments = [
        "sagemaker-rl",
        "worker",
        f"--redis={redis.url}",
        "--policy-store=/store",
        "--record=/tmp/logged",
    ]
    worker = jobs.Job(
        tmp_path / "worker", ["docker", "run", *options, WORKER, *arguments], password
    )
    worker.wait_for("Waiting for a first policy")
    job = jobs.train(
        tmp_path / "ml", "--preset=ppo-cartpole", settings=settings, env=password
    ).finish()
    assert job.manifest["timesteps_total"] >= 4000
    assert "Training has ended (completed)" in worker.finish().log
    assert ".parquet" in docker("diff", name)


def test_training_image_checks_a_script_and_runs_workers_of_its_own(tmp_path):
    assert (
        "The check passed"
        in jobs.cli("check", jobs.SCRIPTS / "train_toy.py", "--image", TRAINING).stdout
    )
    job = jobs.train_toy(
        tmp_path / "ml", "--image", TRAINING, "--rollout-workers", 1, stop={"training_iteration": 1}
    )
    assert job.finish().metrics[0]["rollouts"]["workers"] == 1
    assert (job.folder / "output/data/report.html").exists()


def test_the_locks_agree_with_what_the_tests_run_on():
    def pins(file):
        lines = (jobs.ROOT / file).read_text().lower().replace("_", "-").split()
        return dict(line.split("==") for line in lines)

    tested = pins("requirements-dev.lock")
    for image, role in {TRAINING: "training", SERVING: "serving", WORKER: "worker"}.items():
        file = f"containers/{role}.lock"
        assert {name: pin for name, pin in pins(file).items() if tested.get(name, pin) != pin} == {}
        frozen = subprocess.check_output(
            ["docker", "run", "--rm", image, "pip", "freeze"], text=True
        )
        assert f"onnxruntime=={tested['onnxruntime']}" in frozen
