PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -q -rs -p no:cacheprovider

.PHONY: demo test lint

# Sets up, and trains for two minutes.
demo: $(VENV)/.product
	$(BIN)/migan train

# Two at a time: every test on TensorFlow, and the backend-dependent tests again on JAX.
test: $(VENV)/.development
	$(MAKE) --jobs=2 --output-sync test-tensorflow test-integration test-jax

test-tensorflow:
	KERAS_BACKEND=tensorflow $(PYTEST) tests/unit

test-integration:
	KERAS_BACKEND=tensorflow $(PYTEST) tests/integration

test-jax:
	KERAS_BACKEND=jax $(PYTEST) -m 'both_backends or jax_only'

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(VENV)/.product: setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.development: setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
