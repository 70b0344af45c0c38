PYTHON ?= python3
VENV ?= .venv
# What make quick runs: the path from a coalition to its valuation and its payouts.
TESTS ?= tests/test_api.py tests/audit/test_payouts.py \
	$(addprefix tests/,core evaluators federated games models scoring testing training valuing)
BIN := $(VENV)/bin
# Idle OpenMP and BLAS threads would spin on the cores that the other test processes need.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Bytecode is written on first use instead of at installation. Without it, every process starts slowly.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick gpu check docs lock

demo: $(VENV)/ready
	mkdir -p build/demo && cd build/demo && $(abspath $(BIN))/python ../../examples/clinics/make_files.py
	$(BIN)/flce estimate $(foreach clinic,north south east west,--data build/demo/$(clinic).csv) \
		--target outcome --pot "€ 10 000" --output build/demo/result

test: $(VENV)/ready
	$(PYTEST)

quick: $(VENV)/ready
	$(PYTEST) --quiet -m "not slow" $(TESTS)

# Without a card that works, the tests would skip or pretend, and seem to pass.
gpu: $(VENV)/ready
	$(BIN)/python -c "import torch; torch.ones(1, device='cuda').item()"
	$(BIN)/pytest --quiet tests/engines/test_cuda.py tests/engines/test_cuda_valuations.py
	$(BIN)/python -m benchmarks.gpu

check: $(VENV)/installed
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mkdocs build
	$(BIN)/mypy

docs: $(VENV)/ready
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build

# torch comes first and with its dependencies, which differ between its CPU and CUDA builds.
# uv installs the rest ten times faster than pip.
$(VENV)/installed: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 uv==0.13.15
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --no-deps --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

# A small valuation compiles the engine for this CPU, and the libraries' bytecode.
$(VENV)/ready: $(VENV)/installed
	$(BIN)/flce estimate --dataset tictactoe --clients 2 --precision off --no-tracking --no-cache > /dev/null
	touch $@

# Resolve the ranges in pyproject.toml afresh, and pin the result.
lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/pip install --quiet --upgrade pip
	build/lock/bin/pip install --quiet --no-compile torch==2.13.0 ".[adapters,dask,encoders,flare,flower,privacy,transport,trees]" --group dev
	build/lock/bin/pip freeze --all --exclude flce --exclude pip --exclude torch \
		| grep -Ev '^(nvidia|cuda|triton)' > requirements-dev.txt
