PYTHON ?= python3
VENV ?= .venv
PINS ?=  # further requirements, such as "pymc<6"
BIN := $(VENV)/bin

.PHONY: demo test lint docs

demo: $(VENV)/with-demo
	$(BIN)/python docs/demo.py

test: $(VENV)/with-test
	$(BIN)/python -m pytest -n auto --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/with-docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_build/html

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/with-demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable . $(PINS)
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
