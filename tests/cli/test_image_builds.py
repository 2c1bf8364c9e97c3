"""What `make` asks of Docker. A stand-in answers as each of Docker's image stores does."""

import json
import os
import subprocess

import jobs
import pytest

DOCKER_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
CONTAINERD = "[[driver-type io.containerd.snapshotter.v1]]"


@pytest.fixture
def make(tmp_path):
    def make(*arguments, store="[[Backing Filesystem extfs]]", media_type=None):
        image = json.dumps({"Descriptor": {"mediaType": media_type}} if media_type else {})
        answers = f"case $1 in info) echo '{store}';; image) echo '{image}';; esac"
        for name in ("docker", "aws"):
            (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n{answers}\n')
            (tmp_path / name).chmod(0o755)
        variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        result = subprocess.run(
            ["make", *arguments], cwd=jobs.ROOT, env=variables, capture_output=True, text=True
        )
        return result, (tmp_path / "calls").read_text()

    return make


@pytest.mark.parametrize(
    ("options", "is_pushed"),
    [
        ({}, True),
        ({"store": CONTAINERD, "media_type": DOCKER_TYPE}, True),
        ({"store": CONTAINERD, "media_type": OCI_INDEX}, False),
        ({"store": CONTAINERD}, False),
    ],
)
def test_only_dockers_own_media_type_is_pushed(make, options, is_pushed):
    result, calls = make("push", "REPOSITORY=registry.test/rl", **options)
    assert calls.count("push registry.test/rl:") == (4 if is_pushed else 0)
    assert ("SageMaker needs" in result.stderr) != is_pushed


def test_the_gpu_image_is_for_cuda_12_and_has_no_provenance(make):
    _, calls = make("image-gpu")
    assert "TORCH_INDEX_URL=https://download.pytorch.org/whl/cu126" in calls
    assert "--provenance=false --sbom=false --output type=image,oci-mediatypes=false" in calls
    (version,) = [
        line.removeprefix("torch==")
        for line in (jobs.ROOT / "containers/training.lock").read_text().split()
        if line.startswith("torch==")
    ]
    assert tuple(map(int, version.split("."))) < (2, 15), "Later releases have no CUDA 12 build."
