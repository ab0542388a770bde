PYTHON ?= python3
BIN := .venv/bin
# llama-cpp-python compiles on install. Its vision and common libraries are not needed.
LLAMA_ARGS := -DLLAVA_BUILD=OFF '-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/native/llamacpp/skip_common.cmake'
INSTALL := CMAKE_ARGS="$(LLAMA_ARGS) $(CMAKE_ARGS)" $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadgroup

# A request's path on tiny models, and the checks of the whole tree. They leave out real weights, PyTorch and compilers.
QUICK := tests/chat tests/kvcache tests/packs tests/pages tests/runtime tests/store \
	tests/cli/test_pack_commands.py tests/cli/test_reference.py tests/server/test_packs.py tests/docs/test_links.py \
	tests/release/test_formats.py tests/release/test_surface.py tests/test_structure.py \
	--ignore tests/packs/parsing --ignore tests/chat/test_turns.py \
	-k "not test_real and not real_model"

.PHONY: install demo quick test lint

install: .venv/installed

demo: .venv/installed
	@$(BIN)/python examples/demo.py

quick: .venv/tools
	$(PYTEST) --quiet $(QUICK)

test: .venv/tools
	$(PYTEST)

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
