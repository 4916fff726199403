PYTHON ?= python3
VENV ?= .venv
PEERS ?= .venv-peers
TORCH := torch==2.13.0
BIN := $(VENV)/bin
PLUGINS := $(wildcard plugins/*/pyproject.toml)
INSTALL_PLUGINS := $(addprefix -e ./,$(dir $(PLUGINS)))

.PHONY: demo test lint docs bench

demo: $(VENV)/.installed
	$(BIN)/rlkit train CartPole-v1 --seed 0 --eval-every 5000 --stop-at 500

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n 2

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

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install -q $(TORCH)
	$(PEERS)/bin/pip install -q -r benchmarks/peers.txt
	touch $@
