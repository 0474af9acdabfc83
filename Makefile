PYTHON ?= python3
VENV ?= .venv
HOOKED = $(VENV)-hooked
LOWEST = $(VENV)-lowest
SOURCES = pyproject.toml constraints.txt
# A file stays on one worker, so that its fixtures are made once.
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-hooked test-lowest lint wheel benchmarks notebooks findings

demo: $(VENV)/installed
	$(VENV)/bin/cellmech study --preset brief --out runs/demo

test: $(VENV)/installed
	$(VENV)/bin/$(PYTEST) -m "not slow"

# The tests that take long, or need a trained model.
test-slow: $(VENV)/installed
	$(VENV)/bin/$(PYTEST) -m slow

# The tests that run a model, quick or slow, again on transformer-lens 3's HookedTransformer.
test-hooked: $(HOOKED)/installed
	$(HOOKED)/bin/$(PYTEST) -m model

# Every dependency at its lower bound, under each TransformerLens class. It downloads 3 GB, so CI leaves it out.
test-lowest: $(VENV)/installed
	$(VENV)/bin/pip install --quiet uv
	$(VENV)/bin/uv venv --quiet --clear $(LOWEST)
	$(INSTALL_LOWEST) --editable .
	$(LOWEST)/bin/pytest $(SAMPLE)
	$(INSTALL_LOWEST) --editable . "transformer-lens>=4"
	$(LOWEST)/bin/pytest $(SAMPLE)

test-lowest: INSTALL_LOWEST = $(VENV)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct "hypothesis>=6.130"
test-lowest: SAMPLE = tests/tables/test_read_table.py tests/tables/test_read_table_sheets.py tests/results/test_result.py \
	tests/results/test_intervals.py tests/engine/test_checkpoints.py tests/engine/test_language_model.py \
	tests/engine/test_sweeps.py tests/lookups/test_regression.py tests/cli/test_explain.py

# A process for each core is faster than threads, on models this small.
test test-slow test-hooked test-lowest: export OMP_NUM_THREADS = 1

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	$(VENV)/bin/deptry cellmech

wheel: $(VENV)/installed
	$(VENV)/bin/python -m build --wheel

# Runs each notebook on its real model, and stores it with pictures of its outputs. It needs Chromium.
notebooks: $(VENV)/installed
	$(VENV)/bin/python notebooks/store_outputs.py

# Writes the tables and figures of docs/findings.md from data/findings. It needs Chromium, and no model.
findings: $(VENV)/installed
	$(VENV)/bin/python -m findings.write

benchmarks: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable ".[benchmarks]"
	$(VENV)/bin/python benchmarks/patching.py
	$(VENV)/bin/python benchmarks/sites.py
	$(VENV)/bin/python benchmarks/paths.py
	$(VENV)/bin/python benchmarks/families.py
	$(VENV)/bin/python benchmarks/drop_in.py
	$(VENV)/bin/python benchmarks/attention.py
	$(VENV)/bin/python benchmarks/audit.py
	$(VENV)/bin/python benchmarks/audit_alarms.py
	$(VENV)/bin/python benchmarks/search.py
	$(VENV)/bin/python benchmarks/scale.py
	$(VENV)/bin/python benchmarks/coverage.py

$(VENV)/installed: EXTRAS = dev
$(HOOKED)/installed: EXTRAS = dev,hooked
$(VENV)/installed $(HOOKED)/installed: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt torch
	$(@D)/bin/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
