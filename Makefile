PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint

run: .venv/installed
	$(BIN)/nasjax search $(ARGS)

test: .venv/installed-for-tests
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: .venv/installed-for-tests
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

lint: .venv/installed-for-tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[onnx]"
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install -q -e ".[test]"
	touch $@
