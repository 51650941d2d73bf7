PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
BIN = $(VENV)/bin
# Where these are set, they hold NumPy's peers to a slower kernel.
BENCH = env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks
# Small tests gain nothing from threads, so each process gets one.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-statistical test-models test-oldest docs lint bench bench-extraction bench-gpu bench-interfaces bench-scaling bench-gilbo bench-sensitivity bench-copies bench-tables studies

demo: $(VENV)/with-plot
	$(BIN)/python examples/digits_vae.py $(ARGS)

test: $(VENV)/with-test
	$(PYTEST) --ignore tests/statistical $(ARGS)

test-statistical: $(VENV)/with-test
	$(PYTEST) tests/statistical $(ARGS)

test-models: $(VENV)/with-test
	$(BIN)/pytest -m hub $(ARGS)

test-oldest:
	$(MAKE) test test-statistical VENV=.venv-oldest CONSTRAINTS=constraints-oldest.txt

docs: $(VENV)/with-docs
	$(BIN)/mkdocs build --strict

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/with-bench
	$(BENCH).speed $(ARGS)

bench-extraction: $(VENV)/with-bench
	$(BENCH).extraction $(ARGS)

bench-gpu: $(VENV)/with-bench
	$(BENCH).gpu $(ARGS)

bench-interfaces: $(VENV)/with-plot
	$(BENCH).interfaces $(ARGS)

bench-scaling: $(VENV)/with-plot
	$(BENCH).scaling
	$(BENCH).memory

bench-gilbo: $(VENV)/with-plot
	$(BENCH).gilbo $(ARGS)

bench-sensitivity: $(VENV)/with-bench
	$(BENCH).sensitivity $(ARGS)
	$(BENCH).severity
	$(BENCH).ladders
	$(BENCH).differences
	$(BENCH).conditions
	$(BENCH).groups

bench-copies: $(VENV)/with-bench
	$(BENCH).copies $(ARGS)

# SDMetrics declares an older Python and pandas, but its quality report runs on ours.
bench-tables: $(VENV)/with-bench-tables
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python sdmetrics==0.32.0 copulas==0.14.1
	$(BENCH).tables $(ARGS)

studies: $(VENV)/with-plot
	$(BIN)/python -m benchmarks.accuracy
	$(BIN)/python -m benchmarks.paper_figures

# The package's first file holds the version.
$(VENV)/with-%: pyproject.toml torchmetrics_frontier/__init__.py $(CONSTRAINTS) | $(BIN)/python
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
