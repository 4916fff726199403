PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
LOWEST ?= .venv-lowest
PYTEST_ARGS ?= -q -n 2
TORCH := torch==2.13.0
BIN := $(VENV)/bin
PLUGINS := $(wildcard plugins/*/pyproject.toml)
INSTALL_PLUGINS := $(addprefix -e ./,$(dir $(PLUGINS)))

.PHONY: demo test test-lowest lint docs bench

demo: $(VENV)/.installed
	$(BIN)/rlkit train CartPole-v1 --seed 0 --eval-every 5000 --stop-at 500

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PYTEST_ARGS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed-dev $(PEERS)/.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.speed --peers-python $(PEERS)/bin/python

$(VENV)/.installed: pyproject.toml $(PLUGINS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $(TORCH)
	$(BIN)/pip install -q -e . $(INSTALL_PLUGINS)
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

# Pip cannot choose the lowest versions, and uv keeps what is installed unless it is told to upgrade.
$(LOWEST)/.installed: pyproject.toml $(PLUGINS)
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install -q uv
	$(LOWEST)/bin/uv pip install -q --python $(LOWEST) --upgrade --resolution lowest-direct -e ".[dev]" $(INSTALL_PLUGINS)
	touch $@

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q $(TORCH)
	$(PEERS)/bin/pip install -q -r benchmarks/peers.txt
	touch $@
