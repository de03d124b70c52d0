PYTHON ?= python3
BIN := .venv/bin

.PHONY: serve test test-gpu soak

serve: .venv/installed
	$(BIN)/castwell serve $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

soak: .venv/installed
	$(BIN)/python -m benchmarks.soak

# Needs a CUDA card, and no network once .venv exists.
test-gpu: .venv/installed
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
