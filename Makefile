PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint docs bench chaos

demo: $(INSTALLED)
	$(BIN)/cordis demo

test: .venv/.test-tools
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)

lint: .venv/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python scripts/reference.py

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/.test-tools
	$(BIN)/python -m benchmarks.chaos $(ARGS)

$(INSTALLED): pyproject.toml requirements/pins.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c requirements/pins.txt -e .
	touch $@

.venv/.test-tools: $(INSTALLED) requirements/dev.txt
	$(BIN)/python -m pip install -q -c requirements/pins.txt -r requirements/dev.txt -e '.[otlp,redis,search]'
	touch $@
