# For AWS CodeBuild. The project needs privileged mode for Docker, a timeout of two hours, and the variable
# REPOSITORY: the URI of an ECR repository that its role may push to. A scheduled build can set GOLDEN=1, and
# then also holds every preset to its bar.
version: 0.2

env:
  variables:
    BASE_IMAGE: public.ecr.aws/docker/library/debian:bookworm-slim

phases:
  install:
    runtime-versions:
      python: 3.11
    commands:
      - curl -fsSL https://micro.mamba.pm/api/micromamba/linux-64/latest | tar -xj -C /usr/local bin/micromamba
      - make install
  build:
    # The push is here, since post_build would run even after a failure.
    commands:
      - make lint
      - make test
      - make test-slow
      - make test-containers
      - test -z "$GOLDEN" || make golden
      - make image-gpu
      - make push
