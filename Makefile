PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2
CONDA_CREATE := micromamba create --quiet --yes --channel conda-forge --prefix
APT_GET := $(if $(filter 0,$(shell id -u)),,sudo) apt-get --quiet --yes
COMPILE := $(BIN)/uv pip compile --quiet --no-annotate --no-header --python-version 3.11

export BASE_IMAGE ?= debian:bookworm-slim
# Empty means pip's own sources.
CPU_TORCH_INDEX_URL ?= https://download.pytorch.org/whl/cpu
# PyPI's torch is built for CUDA 13, which needs driver 580 and has no Volta.
GPU_TORCH_INDEX_URL ?= https://download.pytorch.org/whl/cu126
# buildx may make an OCI index, which SageMaker may refuse. The builder before it knows neither indexes nor these flags.
DOCKER_MEDIA_TYPES = $(shell docker buildx version >/dev/null 2>&1 \
	&& echo --provenance=false --sbom=false --output type=image,oci-mediatypes=false)
BUILD = docker build --network host --build-arg BASE_IMAGE $(DOCKER_MEDIA_TYPES)
TAGS := cpu gpu serving worker

.PHONY: image image-gpu image-serving image-worker push test-containers
.PHONY: bytecode redis browser slow-test-needs container-test-needs
.PHONY: install demo lint format test test-slow soak traces golden bench bench-quality bench-asha bench-serving bench-memory bench-workers lock docs

install: $(INSTALLED)

$(INSTALLED): setup.py requirements-dev.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: install
	rm -rf runs/demo
	$(BIN)/sagemaker-rl train examples/cartpole.py --output runs/demo
	$(BIN)/sagemaker-rl evaluate runs/demo/model --episodes 20 --seed 0

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint containers/*.Dockerfile

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Tests start hundreds of processes. Where Python may not write bytecode, each would compile the package.
bytecode: install
	$(BIN)/python -m compileall -q sagemaker_rl

test: bytecode
	$(PYTEST) --dist worksteal -m "not slow"

.venv/kubernetes/bin/kubectl: | $(INSTALLED)
	$(CONDA_CREATE) $(CURDIR)/.venv/kubernetes kubernetes-client kubernetes-server etcd

.venv/redis/bin/redis-server: | $(INSTALLED)
	$(CONDA_CREATE) $(CURDIR)/.venv/redis redis-server openssl

redis: | $(INSTALLED)
	@{ command -v redis-server && command -v openssl; } >/dev/null || $(MAKE) .venv/redis/bin/redis-server

# conda-forge has no Chromium.
browser:
	@{ command -v chromium || command -v google-chrome || command -v chromium-browser; } >/dev/null \
		|| { $(APT_GET) update && $(APT_GET) install --no-install-recommends chromium fonts-dejavu-core; }

slow-test-needs: bytecode redis browser .venv/kubernetes/bin/kubectl

test-slow: slow-test-needs
	$(PYTEST) --dist worksteal -m slow

image:
	$(BUILD) --file containers/training.Dockerfile --tag sagemaker-rl:cpu \
		--build-arg TORCH_INDEX_URL=$(CPU_TORCH_INDEX_URL) .

image-gpu:
	$(BUILD) --file containers/training.Dockerfile --tag sagemaker-rl:gpu \
		--build-arg TORCH_INDEX_URL=$(GPU_TORCH_INDEX_URL) --build-arg GPUS=all .

image-serving:
	$(BUILD) --file containers/serving.Dockerfile --tag sagemaker-rl:serving .

image-worker:
	$(BUILD) --file containers/worker.Dockerfile --tag sagemaker-rl:worker .

# The two versions of the SDK share one import name, so each has its own environment.
.venv/sdk-%/.installed: tests/containers/sdk-%.lock | $(INSTALLED)
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --no-deps --no-compile --requirement $<
	touch $@

container-test-needs: image install redis image-serving image-worker .venv/sdk-2/.installed .venv/sdk-3/.installed

test-containers: container-test-needs
	$(PYTEST) --dist loadfile tests/containers

push:
	@test -n "$(REPOSITORY)" || { echo "Set REPOSITORY to the URI of an ECR repository." >&2; exit 2; }
	for tag in $(TAGS); do containers/check-media-type sagemaker-rl:$$tag || exit; done
	aws ecr get-login-password | docker login --username AWS --password-stdin $(firstword $(subst /, ,$(REPOSITORY)))
	for tag in $(TAGS); do \
		docker tag sagemaker-rl:$$tag $(REPOSITORY):$$tag && docker push $(REPOSITORY):$$tag || exit; \
	done

traces: install
	REWRITE_TRACES=1 $(PYTEST) tests/algorithms/test_traces.py

soak: install
	$(BIN)/pytest --capture=no tests/end_to_end/soak.py

.venv/peers/.installed: benchmarks/peers.lock | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(@D) --requirement $<
	touch $@

bench: install .venv/peers/.installed
	$(BIN)/python benchmarks/training $(PARTS)

bench-quality: install .venv/peers/.installed
	$(BIN)/python benchmarks/quality $(PROBLEMS)

bench-asha: install
	$(BIN)/python benchmarks/quality/asha.py

golden: install
	$(BIN)/python benchmarks/golden.py $(PRESETS)

bench-serving: install
	$(BIN)/python benchmarks/serving.py $(PARTS)

bench-memory: install
	$(BIN)/python benchmarks/memory.py

bench-workers: install
	$(BIN)/python benchmarks/workers.py

# Rewrites the pages that are made from the code, and builds the manual in site/.
docs: install
	$(BIN)/python tools/write_reference.py
	$(BIN)/mkdocs build --strict

# Pins what is installed. A local version such as +cpu is cut, so that any build of that release will do.
# The training image gets CUDA's libraries from torch, which pins them itself.
lock:
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements-dev.lock
	$(COMPILE) --constraints requirements-dev.lock --extra all setup.py containers/training.in \
		| grep -Ev '^(nvidia-|cuda-|triton=)' > containers/training.lock
	$(COMPILE) --constraints requirements-dev.lock containers/serving.in > containers/serving.lock
	$(COMPILE) --constraints requirements-dev.lock containers/worker.in > containers/worker.lock
	echo 'sagemaker[local]<3' | $(COMPILE) - > tests/containers/sdk-2.lock
	echo 'sagemaker>=3,<4' | $(COMPILE) - > tests/containers/sdk-3.lock
