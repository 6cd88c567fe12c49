# Needs only Python 3.14 or later. Each target first sets up .venv; Kafka, Redis and Java install themselves on first use.
# `bench` needs 3.14: Quix Streams, a peer in the benchmarks, has no build for Python 3.15 yet.
PYTHON ?= python3
WHEEL_PYTHON ?= python3.15
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-integration test-gensim test-wheel lint validate bench

demo: .venv/.base
	$(BIN)/streamer demo $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# Real PostgreSQL, Kafka Connect, Debezium and Apicurio Registry. All but PostgreSQL are fetched with Maven.
test-integration: .venv/.dev
	$(BIN)/pytest tests/integration $(ARGS)

# `test` trains topics with the built-in trainer. This builds gensim apart, which needs a C++ compiler, and tests its trainer.
test-gensim: .venv/.dev
	CFLAGS='-O0 -g0' CXXFLAGS='-O0 -g0' scripts/install_gensim.sh $(BIN)/python --no-deps --upgrade --target .venv/gensim smart_open wrapt
	PYTHONPATH=.venv/gensim $(BIN)/python -c 'import gensim'
	PYTHONPATH=.venv/gensim $(BIN)/pytest tests/topics/test_lda.py

# The built wheel, installed on the newest Python as a user would install it.
test-wheel:
	scripts/check_wheel.sh $(WHEEL_PYTHON)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: .venv/.dev
	$(BIN)/python deploy/validate.py

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or later is needed: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing streamer in .venv"
	$(INSTALL) .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	@echo "Installing streamer and its $* tools in .venv"
	$(INSTALL) '.[$*]'
	@touch $@ .venv/.base
