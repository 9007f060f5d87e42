PYTHON ?= python3
TABLES ?= tables
BIN := .venv/bin

.PHONY: run test test-slow test-optimised lint docs reproduce

run: .venv/installed
	$(BIN)/nasjax search $(ARGS)

test: .venv/installed-for-tests
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed-for-tests
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

# The other targets compile without optimisation, which is faster but rounds differently from what users get.
test-optimised: .venv/installed-for-tests
	XLA_FLAGS= $(BIN)/pytest -q -n 2 --dist loadfile -m optimised

docs: .venv/installed
	$(BIN)/python -m tools.api_reference build/api.md

reproduce: .venv/installed
	$(BIN)/python -m experiments.reproduce $(TABLES) $(ARGS)

lint: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(CXX) -std=c++17 -fsyntax-only -Wall -Wextra -Werror -isystem "$$($(BIN)/python -c 'import jax; print(jax.ffi.include_dir())')" nasjax/kernels/cpp/*.cc

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[onnx]"
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install -q -e ".[test]"
	touch $@
