PYTHON ?= python3
BIN := .venv/bin
# llama-cpp-python compiles on install. Its vision library is not needed.
INSTALL := CMAKE_ARGS="-DLLAVA_BUILD=OFF $(CMAKE_ARGS)" $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test lint

install: .venv/installed

demo: .venv/installed
	@$(BIN)/python examples/demo.py

test: .venv/tools
	$(BIN)/python -m pytest

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"

.venv/installed: pyproject.toml constraints.txt $(wildcard native/*.* native/*/*.* native/*/*/*.*) | $(BIN)/python
	@echo "Installing. The first time, compiling llama.cpp takes about 8 minutes on 2 cores."
	@$(INSTALL) --editable .
	@touch $@

.venv/tools: .venv/installed
	@$(INSTALL) --editable ".[all]" --group dev
	@touch $@
