PYTHON ?= python3
VENV ?= .venv
HOOKED = $(VENV)-hooked
SOURCES = pyproject.toml constraints.txt

.PHONY: demo test test-hooked lint wheel benchmarks

demo: $(VENV)/installed
	$(VENV)/bin/cellmech study --out runs/demo

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# The tests that run a model, again on transformer-lens 3's HookedTransformer. The three files left out test
# what is built on the results.
test-hooked: $(HOOKED)/installed
	OMP_NUM_THREADS=1 $(HOOKED)/bin/pytest -m model --ignore tests/claims --ignore tests/docs/test_examples.py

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
	$(VENV)/bin/python benchmarks/attention.py
	$(VENV)/bin/python benchmarks/search.py
	$(VENV)/bin/python benchmarks/scale.py

$(VENV)/installed: EXTRAS = dev
$(HOOKED)/installed: EXTRAS = dev,hooked
$(VENV)/installed $(HOOKED)/installed: $(SOURCES)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt torch
	$(@D)/bin/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	touch $@
