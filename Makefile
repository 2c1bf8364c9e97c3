PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: install demo lint format test test-slow soak bench-serving bench-memory lock docs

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

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

soak: install
	$(BIN)/pytest --capture=no tests/soak.py

bench-serving: install
	$(BIN)/python benchmarks/serving.py

bench-memory: install
	$(BIN)/python benchmarks/memory.py

# Rewrites the table at the end of the migration page from the one in the code.
docs: install
	sed -i '/^| Key under/,$$d' docs/migration.md
	$(BIN)/python -c "from sagemaker_rl.config.legacy_keys import markdown_table as t; print(t())" >> docs/migration.md

# Pins what is installed. A local version such as +cpu is cut, so that any build of that release will do.
lock:
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements-dev.lock
