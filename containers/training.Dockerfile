# The training image. It answers `train` and `serve`. docs/containers.md describes the arguments.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

# g++ builds sagemaker-training, and whatever a script's requirements.txt has no wheel for. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates g++ python3 python3-dev python3-venv redis-server tini wget \
    && rm -rf /var/lib/apt/lists/*

ENV PATH=/opt/venv/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1

# Writable by all, since local mode runs as its caller and must still install a script's requirements.
COPY containers/training.lock /opt/
RUN umask 000 \
    && python3 -m venv /opt/venv \
    && grep --invert-match '^torch==' /opt/training.lock > /opt/without-torch.lock \
    && pip install --no-deps --requirement /opt/without-torch.lock \
    && rm /opt/without-torch.lock

ARG GPUS=void
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
# A base image's own wheels would win over the index, so a GPU build does not look at them.
RUN umask 000 \
    && if [ "$GPUS" = all ]; then unset PIP_FIND_LINKS; fi \
    && pip install --constraint /opt/training.lock ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch \
    && python -c "import sys, torch; sys.exit('$GPUS' == 'all' and not torch.version.cuda and 'This torch has no CUDA.')"

# In place of Ray Serve's command of the same name.
COPY containers/serve /opt/venv/bin/
COPY README.md pyproject.toml setup.py /tmp/source/
COPY sagemaker_rl /tmp/source/sagemaker_rl
RUN umask 000 \
    && pip install --no-deps /tmp/source \
    && pip check \
    && rm -r /tmp/source \
    && ln -s /opt/venv/lib/python3*/site-packages/sagemaker_rl/compat/startup /opt/startup \
    && mkdir /opt/ml \
    && ln -s /opt/venv/bin/ray /usr/local/bin/ray \
    && echo '{}' > /root/ray_bootstrap_config.yaml

# PYTHONPATH switches on the support for 2019 scripts where the entry point is replaced, as by the SDK's version 3.
# ray_bootstrap_config.yaml and RAY_USAGE_STATS_ENABLED keep a plain `ray start` from reporting or probing the clouds.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_VISIBLE_DEVICES=$GPUS \
    PYTHONPATH=/opt/startup \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    SAGEMAKER_TRAINING_MODULE=sagemaker_rl.toolkit:train \
    USE_SMDEBUG=0
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true
EXPOSE 8080
# tini passes signals on, and reaps the orphans that Ray leaves.
ENTRYPOINT ["tini", "--"]
CMD ["train"]
