"""The images that `make test-containers` has built, and the `docker` command."""

import subprocess

TRAINING = "sagemaker-rl:cpu"
SERVING = "sagemaker-rl:serving"
WORKER = "sagemaker-rl:worker"
CARTPOLE_OBSERVATIONS = [[0.1, -0.5, 0.2, 2.0], [-0.9, 0.7, -0.2, -2.0], [0.8, 0.8, 0.1, 1.0]]


def docker(*arguments, check=True):
    result = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def containers_of(job):
    return docker(
        "ps", "--all", "--quiet", f"--filter=label=sagemaker-rl.output={job.folder}"
    ).split()
