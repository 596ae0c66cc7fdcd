PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: install demo test lint rehearsal jobs wheel-check oldest

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/augfedcbt demo --out demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

rehearsal: $(READY)
	$(BIN)/python poc/rehearsal.py

jobs: $(READY)
	for config in app_configs/*.yaml; do \
	  $(BIN)/augfedcbt job --config $$config --out jobs/$$(basename $$config .yaml) || exit; \
	done

wheel-check: $(READY)
	.ci/wheel-check

oldest:
	PYTHON=$(PYTHON) .ci/oldest
