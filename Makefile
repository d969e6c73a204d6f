PYTHON ?= python3
SEED ?= 0
MINUTES ?= 15
BIN := .venv/bin
EXTRAS := hub,dask,vgf,dev
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: install run test test-thorough test-journeys test-samples test-releases check docs bench bench-detection fuzz constraints

install: $(INSTALLED)

# Bytecode is compiled now, since a first import of torch without it takes a minute.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14) and "etdrift needs Python 3.11 to 3.13: make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet --constraint constraints.txt uv; }
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraints constraints.txt --editable '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q etdrift flows tasks
	touch $@

run: install
	$(BIN)/etdrift run smoke

test: install
	$(PYTEST)

test-thorough: install
	$(PYTEST) -m "thorough and not (journeys or samples or releases)"

test-journeys: install
	$(PYTEST) -m journeys

# A small sample of the operators suite and of the detection benchmark. `make test-samples SEED=3` draws another.
test-samples: install
	ETDRIFT_SAMPLE_SEED=$(SEED) $(PYTEST) -m samples

test-releases: install
	$(BIN)/pytest -m releases

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the suite's schema, and the parts of the manual that come from the code.
docs: install
	$(BIN)/python docs/generate.py

bench: install
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/shortcuts.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/history.py

bench-detection: install
	$(BIN)/python benchmarks/detection.py
	$(BIN)/python benchmarks/mutations.py
	$(BIN)/python benchmarks/hunt.py
	$(BIN)/python benchmarks/false_passes.py
	$(BIN)/python benchmarks/nondeterminism.py

# MINUTES of CPU time for each of four readers. atheris has wheels for few platforms, so it is in no extra.
fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints constraints.txt atheris
	$(BIN)/python -m tests.fuzz --minutes $(MINUTES)

# Pins what is installed. CUDA's libraries are left to torch, so that its CPU build fits the same file.
constraints:
	{ echo '# The tested versions. `make constraints` writes this file from the venv.'; \
	  $(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable \
	  | grep -Ev '^(nvidia-|cuda-|triton=|pip=)' | sed 's/+.*//'; } > constraints.txt
