# The rollout worker image: no Ray, no torch, and not root. docs/containers.md describes the arguments.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin worker

ENV PATH=/opt/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

COPY containers/worker.lock /opt/
RUN python3 -m venv /opt/venv && pip install --no-deps --requirement /opt/worker.lock

COPY README.md pyproject.toml setup.py /tmp/source/
COPY sagemaker_rl /tmp/source/sagemaker_rl
RUN pip install --no-deps /tmp/source && rm -r /tmp/source

USER 10001
ENTRYPOINT ["tini", "--"]
CMD ["sagemaker-rl", "worker"]
