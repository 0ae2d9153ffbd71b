# Every target sets up what it needs, in .venv and build/.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct:Q8_0
FLAGS ?=

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check install --quiet
NATIVE := $(shell find csrc -type f)
CUDA := $(wildcard src/stretto/backends/cuda/kernels/* tests/support/emulator/*.[ch]*)

.PHONY: serve test test-slow test-neon test-acceptance test-sanitizers test-dist test-gpu
.PHONY: dist lint format clean

serve: .venv/installed
	@model='$(MODEL)'; \
	case "$$model" in *.gguf | /* | .* | '~'*) flag=-m ;; *) flag=-hf ;; esac; \
	if [ -e "$${model%%:*}" ]; then flag=-m; fi; \
	exec $(BIN)/stretto serve $$flag "$$model" $(FLAGS)

test: lint
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

test-slow: .venv/installed .venv/tools test-neon test-acceptance
	$(BIN)/pytest -q -m slow

test-neon: .venv/installed .venv/tools
	tests/slow/neon.sh

test-acceptance: .venv/installed .venv/tools
	tests/slow/acceptance.sh

test-sanitizers: .venv/installed .venv/tools
	tests/slow/sanitizers.sh

# Once the extra `cuda` is in .venv, it needs no network.
test-gpu: .venv/installed .venv/tools
	$(BIN)/pytest -q -m gpu tests --device CUDA0
	$(BIN)/python benchmarks/gpu.py

test-dist:
	PYTHON='$(PYTHON)' tests/slow/dist.sh

# The wheel is built from the sdist, which shows that the sdist is whole.
dist: .venv/dist-tools
	rm -rf dist
	$(BIN)/python -m build
ifeq ($(shell uname -s),Linux)
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist dist/*-linux_*.whl
	rm dist/*-linux_*.whl
endif

lint: .venv/installed .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(CUDA)

format: .venv/tools
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(NATIVE) $(CUDA)

clean:
	rm -rf .venv build dist

# The build tools stay in .venv, so that a change to one kernel recompiles only that.
.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	$(PIP) --group build
	@touch $@

.venv/installed: .venv/created pyproject.toml CMakeLists.txt $(NATIVE)
	@echo "Installing Stretto and compiling its kernels; the first time takes a few minutes."
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) --no-build-isolation --config-settings build-dir=build/native --editable .
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/tools: .venv/created pyproject.toml
	$(PIP) --group dev
	@touch $@

.venv/dist-tools: .venv/created pyproject.toml
	$(PIP) --group dist
	@touch $@
