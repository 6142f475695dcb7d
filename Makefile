# Every target sets up .venv first. To use an environment that has the packages already: make gpu PY=python
PYTHON ?= python3
VENV_PY := .venv/bin/python
PY ?= $(VENV_PY)
SETUP := $(if $(filter $(VENV_PY),$(PY)),.venv/installed)
OUT ?= build/report
ARGS ?=

.PHONY: report test lint gpu gpu-test gpu-tune gpu-report kernels compiler
.NOTPARALLEL:

# Generate, tune, check and measure the kernels: on the GPU if there is one, else on the emulator.
report: compiler $(SETUP)
	$(PY) -m lucid_triton tune --quick
	$(PY) -m lucid_triton report --out $(OUT) $(ARGS)

test: compiler $(SETUP)
	$(PY) -m pytest -n auto --maxprocesses 8 $(ARGS)

lint: $(SETUP)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy

# The sweep and the report carry on where they stopped if they are run again.
gpu: gpu-test gpu-tune gpu-report

gpu-test: compiler $(SETUP)
	$(PY) -m lucid_triton check --device cuda --quick
	$(PY) -m pytest -n auto --maxprocesses 8 --all-configs

gpu-tune: compiler $(SETUP)
	$(PY) -m lucid_triton tune --device cuda

gpu-report: compiler $(SETUP)
	$(PY) -m lucid_triton report --device cuda --out reports/cuda

# Rewrite kernels/ after a change to the generator.
kernels: $(SETUP)
	$(PY) -m tests.kernels.gallery
	$(PY) -m ruff format --quiet kernels

compiler:
	@test "$$(uname)" != Linux || command -v $${CC:-gcc} >/dev/null || { test -z "$$CC" && command -v clang >/dev/null; } \
	|| { echo "error: Triton needs a C compiler, and none was found. Install gcc or clang, or set CC to one." >&2; exit 2; }

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "error: Python 3.11 or later is needed; set PYTHON to one")'
	$(PYTHON) -m venv .venv
	$(VENV_PY) -m pip install --quiet --editable '.[dev]'
	@touch $@
