# Each target sets up .venv first, if that is missing or older than what it was installed from.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.base
	$(BIN)/slp-yolo demo

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml _slp_yolo_hook.py | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.dev: pyproject.toml _slp_yolo_hook.py | $(BIN)/pip
	$(BIN)/pip install --editable ".[dev]"
	touch $@ .venv/.base
