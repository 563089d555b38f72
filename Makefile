PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test check

demo: .venv/.runs
	$(BIN)/shapespace demo -o demo-study

test: .venv/.tests
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

check: .venv/.checks
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiling all of PyTorch to bytecode takes minutes, so modules are compiled when first imported.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --only-binary :all: --editable

.venv/.runs: pyproject.toml | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.tests: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[test]"
	touch $@ .venv/.runs

.venv/.checks: pyproject.toml | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/.tests .venv/.runs
