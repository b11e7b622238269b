PYTHON ?= python3
# TORCH_INDEX=URL takes PyTorch from another package index, for a CPU-only build or one for an older CUDA.
BIN := .venv/bin

.PHONY: run ui test test-cluster soak lint docs install first-gpu

run: .venv/installed
	$(BIN)/python experiments/sweep_eta.py $(ARGS)

ui: .venv/installed
	$(BIN)/perennial ui

test: install
	$(BIN)/python -m pytest -n 2 --dist worksteal $(ARGS)

# These two need Linux, root, sshd, rsync, iproute2, and MinIO on the PATH or in .tools.
test-cluster: install
	.ci/offline $(BIN)/python -m pytest -m cluster $(ARGS)

soak: install
	.ci/offline $(BIN)/python -m pytest -m soak $(ARGS)

first-gpu: install
	$(BIN)/python experiments/first_gpu.py $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python -m docs.generate

install: .venv/installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Perennial needs Python 3.11 or later. Name one, as in: make run PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# The stamp is named after the index, so that another index replaces the build that is there.
ifdef TORCH_INDEX
export TORCH_INDEX
TORCH := .venv/torch-from-$(firstword $(shell printf %s '$(TORCH_INDEX)' | cksum))
$(TORCH): | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --force-reinstall --index-url "$$TORCH_INDEX" torch torchvision
	@rm -f .venv/torch-from-*
	@touch $@
endif

.venv/installed: pyproject.toml $(TORCH) | $(BIN)/pip
	@echo "Installing into .venv. The first time, this downloads PyTorch and takes a few minutes."
	$(BIN)/python -m pip install --quiet -e .
	@touch $@

.venv/installed-dev: pyproject.toml $(TORCH) | $(BIN)/pip
	@echo "Installing into .venv, with the development tools."
	$(BIN)/python -m pip install --quiet -e '.[dev]'
	@touch .venv/installed $@
