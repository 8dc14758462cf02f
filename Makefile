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

test-slow: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/python docs/reference.py

demo: install
	$(BIN)/python examples/demo.py
