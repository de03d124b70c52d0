PYTHON ?= python3
BIN := .venv/bin
# These tests run against the server's own deadlines, so they share the cores with no others.
ALONE := tests/app/test_isolation.py tests/app/test_production.py tests/app/test_ray.py

.PHONY: serve test test-gpu soak

serve: .venv/installed
	$(BIN)/castwell serve $(ARGS)

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(addprefix --ignore=,$(ALONE))
	$(BIN)/pytest $(ALONE)

soak: .venv/dev
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.isolation

# Needs a CUDA card, and no network once .venv exists.
test-gpu: .venv/dev
	$(BIN)/pytest tests/gpu
	$(BIN)/python -m benchmarks.gpu

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(PYTHON) -m venv .venv/schemathesis # apart, as it needs an older jsonschema-rs
	.venv/schemathesis/bin/pip install --quiet --no-compile schemathesis==4.32.5
	touch $@
