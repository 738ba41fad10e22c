PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo dev lint test test-slow test-browser

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/dmesh demo

dev: $(READY)
	$(BIN)/dmesh dev

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(READY)
	$(BIN)/pytest -q -n auto

test-slow: $(READY)
	$(BIN)/pytest -q -m slow

test-browser: $(READY)
	$(BIN)/pytest -q -m browser
