# Every target sets up .venv first. To use an environment that has the packages already: make test PY=python
PYTHON ?= python3
VENV_PY := .venv/bin/python
# A GPU machine may have no network, so its targets install nothing where PYTHON can run them as it is.
ifneq ($(if $(wildcard .venv/installed),,$(filter gpu gpu-%,$(MAKECMDGOALS))),)
PY ?= $(shell $(PYTHON) -c 'import sys, importlib.util as u; \
	print(sys.executable if all(map(u.find_spec, "torch triton numpy einops typer rich jinja2 matplotlib pytest xdist".split())) else "$(VENV_PY)")')
endif
PY ?= $(VENV_PY)
SETUP := $(if $(filter $(VENV_PY),$(PY)),.venv/installed)
ARGS ?=
PYTEST = $(PY) -m pytest -n auto --maxprocesses 8 --dist worksteal
ON_CARD = $(PY) -m lucid_triton emulate --gpus 2 --

.PHONY: report test test-card lint gpu gpu-test gpu-tune gpu-report adopt kernels stubs pictures compiler
.NOTPARALLEL:

# Generate, tune, check and measure the kernels: on the GPU if there is one, else on the emulator.
report: compiler $(SETUP)
	$(PY) -m lucid_triton tune --quick
	$(PY) -m lucid_triton report --out "$(or $(OUT),build/report)" $(ARGS)

# Without a GPU, the tests that need CUDA run on the emulated card. Status 5 means that ARGS chose none of one kind.
test: compiler $(SETUP)
	@if $(PY) -c 'from tests.conftest import *; exit(HAS_CUDA or not CAN_EMULATE_CARD)'; then set -x; \
		$(PYTEST) --without-gpu $(ARGS); first=$$?; \
		$(ON_CARD) $(PYTEST) --only-gpu $(ARGS); second=$$?; \
		case $$first$$second in 00|05|50) ;; *) exit 1;; esac; \
	else set -x; $(PYTEST) $(ARGS); fi

# The whole suite, with its kernel tests on CUDA tensors.
test-card: compiler $(SETUP)
	$(ON_CARD) $(PYTEST) $(ARGS)

lint: $(SETUP)
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(PY) -m mypy examples/typed.py
	$(PY) -c 'from importlinter.cli import lint_imports_command as check; check()' --no-logo --no-cache

# Test, time and tune within nine minutes. It carries on from RESUME, or from the archive in OUT.
gpu: compiler $(SETUP)
	$(PY) -m lucid_triton qualify --device cuda --out "$(or $(OUT),build/qualify)" $(if $(RESUME),--resume "$(RESUME)") $(ARGS)

# Turn an archive of `make gpu` into a shipped table and reports/cuda.
adopt: $(SETUP)
	$(PY) -m lucid_triton adopt "$(or $(ARCHIVE),$(error give the archive: make adopt ARCHIVE=build/qualify/qualify.tar.gz))"

# The parts of `make gpu`, with no limit on their sum. Tests are handed out one at a time, as the slow ones are neighbours.
gpu-test: compiler $(SETUP)
	$(PY) -m lucid_triton check --device cuda --quick
	$(PY) -m pytest -n auto --maxprocesses 8 --maxschedchunk 1 --all-configs

gpu-tune: compiler $(SETUP)
	$(PY) -m lucid_triton tune --device cuda

gpu-report: compiler $(SETUP)
	$(PY) -m lucid_triton report --device cuda --out "$(or $(OUT),reports/cuda)"

# Rewrite kernels/ after a change to the generator.
kernels: $(SETUP)
	$(PY) -m tests.kernels.gallery
	$(PY) -m ruff format --quiet kernels

# Rewrite the ops' type stub after a change to their signatures.
stubs: $(SETUP)
	$(PY) -m tests.stubs

# Redraw the manual's picture of each op.
pictures: $(SETUP)
	$(PY) -m docs.pictures.draw

compiler:
	@test "$$(uname)" != Linux || command -v $${CC:-gcc} >/dev/null || { test -z "$$CC" && command -v clang >/dev/null; } \
	|| { echo "error: Triton needs a C compiler, and none was found. Install gcc or clang, or set CC to one." >&2; exit 2; }

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "error: Python 3.11 or later is needed; set PYTHON to one")'
	$(PYTHON) -m venv .venv
	$(VENV_PY) -m pip install --quiet --editable '.[dev]'
	@touch $@
