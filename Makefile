PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled at their first import, not at install. If that is not kept, every process compiles torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install test test-slow lint docs demo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	$(BIN)/eros setup
	touch $@

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not slow"

# DeepSpeed gets a folder of its own, for the tests that need it: wherever it is installed, Accelerate imports it.
test-slow: install
	$(BIN)/python -m pip install --quiet --no-compile --no-deps --upgrade --constraint constraints.txt \
		--target .venv/deepspeed deepspeed einops hjson msgpack ninja py-cpuinfo
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/python docs/reference.py

demo: install
	$(BIN)/python examples/demo.py
