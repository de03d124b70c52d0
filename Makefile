PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
# Each server and each test keeps to one core, as threads that wait by spinning would waste the other.
# In their own order, the files with the slowest tests start first.
PYTEST_ON_TWO_CORES := CASTWELL_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
# These tests run against the server's own deadlines, so they share the cores with no others.
ALONE := tests/app/http/test_isolation.py tests/app/http/test_production.py tests/app/test_ray.py
# With these, mypy, import-linter and editors find each package where the wheel has it.
LINKS := castwell/app castwell/models castwell/grammars

# The tests start Python hundreds of times, and each would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve lint check test test-gpu soak

serve: .venv/installed
	$(BIN)/castwell serve $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST_ON_TWO_CORES) -m "not model"

test: lint
	$(PYTEST_ON_TWO_CORES) $(addprefix --ignore=,$(ALONE))
	$(BIN)/pytest $(ALONE)

soak: .venv/dev
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.isolation

# Needs a CUDA card, and no network once .venv exists.
test-gpu: .venv/dev
	$(BIN)/pytest tests/models/runners/cuda
	$(BIN)/python -m benchmarks.gpu

$(LINKS):
	ln -sfn ../$(@F) $@

.venv/installed: pyproject.toml constraints.txt | $(LINKS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	$(PYTHON) -m venv .venv/schemathesis # apart, as it needs an older jsonschema-rs
	.venv/schemathesis/bin/pip install --quiet --no-compile schemathesis==4.32.5
	touch $@
