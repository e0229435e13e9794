VENV ?= .venv
# On Windows, run make from a POSIX shell such as Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := $(VENV)/Scripts
VENV_PYTHON := $(BIN)/python.exe
else
PYTHON ?= python3
BIN := $(VENV)/bin
VENV_PYTHON := $(BIN)/python
endif

.PHONY: demo serve test lint

demo: $(VENV)/.run
	$(BIN)/vlkit caption examples/photos
	$(BIN)/vlkit resolve examples/chat.txt --images examples/photos

serve: $(VENV)/.run
	$(BIN)/vlkit serve --images examples/photos

test: $(VENV)/.test
	$(BIN)/pytest

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV_PYTHON):
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 15) else "vlkit needs Python 3.15 or later: make PYTHON=python3.15")'
	$(PYTHON) -m venv $(VENV)

# TORCH_INDEX names another source of torch, such as PyTorch's CPU-only builds. torchvision is
# installed with it each time, because it only works with the torch that it was built for.
$(VENV)/.torch: | $(VENV_PYTHON)
	$(BIN)/pip install torch torchvision $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX))
	@touch $@

$(VENV)/.run: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install --editable ".[serve]"
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install --editable ".[$*]"
	@touch $@
