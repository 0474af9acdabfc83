PYTHON ?= python3
VENV ?= .venv
HOOKED = $(VENV)-hooked
SOURCES = pyproject.toml constraints.txt
# A file stays on one worker, so that its fixtures are made once.
PYTEST = pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-hooked lint wheel benchmarks

demo: $(VENV)/installed
	$(VENV)/bin/cellmech study --out runs/demo

test: $(VENV)/installed
	$(VENV)/bin/$(PYTEST) -m "not slow"

# The tests that take long, or need a trained model.
test-slow: $(VENV)/installed
	$(VENV)/bin/$(PYTEST) -m slow

# The tests that run a model, quick or slow, again on transformer-lens 3's HookedTransformer.
test-hooked: $(HOOKED)/installed
	$(HOOKED)/bin/$(PYTEST) -m model

# A process for each core is faster than threads, on models this small.
test test-slow test-hooked: export OMP_NUM_THREADS = 1

lint: $(VENV)/installed
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

wheel: $(VENV)/installed
	$(VENV)/bin/python -m build --wheel

benchmarks: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable ".[benchmarks]"
	$(VENV)/bin/python benchmarks/patching.py
	$(VENV)/bin/python benchmarks/families.py
	$(VENV)/bin/python benchmarks/attention.py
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
