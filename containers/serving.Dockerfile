# The serving image: no Ray and no torch. docs/containers.md describes the arguments.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin server

ENV PATH=/opt/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1

COPY containers/serving.lock /opt/
RUN python3 -m venv /opt/venv && pip install --no-deps --requirement /opt/serving.lock

COPY containers/serve /usr/local/bin/
COPY README.md pyproject.toml setup.py /tmp/source/
COPY sagemaker_rl /tmp/source/sagemaker_rl
RUN pip install --no-deps /tmp/source && rm -r /tmp/source

# SageMaker expects root, so `serve` starts as root and then becomes this user.
ENV SAGEMAKER_RL_SERVER_UID=10001
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
ENTRYPOINT ["tini", "--"]
CMD ["serve"]
