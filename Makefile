# The version that the tests' libraries all have builds for, if it is installed.
WANTED := python$(shell cat .python-version)
PYTHON ?= $(shell $(WANTED) -c "" 2>/dev/null && echo $(WANTED) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-slow benchmark

demo: .venv/installed
	$(BIN)/upslope train Pendulum-v1

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/python -m compileall -q src  # once, and not in each process that a test starts
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed-extras
	$(BIN)/pytest -q -m ""

benchmark: .venv/installed-extras
	$(BIN)/python benchmarks/waits.py
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/installed-extras: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[dev-all]'
	touch $@
