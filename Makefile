PYTHON ?= python3
PYTEST_ARGS ?=
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
WRAPPER_FLAGS := -std=c11 -Os -Wall -Wextra -Wconversion -Wshadow -Wpedantic

.DEFAULT_GOAL := help
.PHONY: help demo test lint format clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s%s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.product ## Run a three-step pipeline on the embedded store
	@PATH="$(BIN):$$PATH" sh images/demo/demo.sh build/demo

test: $(VENV)/.dev build/lw-wrap ## Run the unit and integration tests on real mongod and MinIO
	"$(BIN)/python" -m tests.support.tools servers
	"$(BIN)/pytest" --numprocesses 3 $(PYTEST_ARGS)

lint: $(VENV)/.dev ## Run ruff, mypy, import-linter and the compiler's warnings
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	$(CC) $(WRAPPER_FLAGS) -Werror -c -o /dev/null images/wrapper/lw-wrap.c

format: $(VENV)/.dev ## Format the Python code
	"$(BIN)/ruff" check --fix-only --quiet
	"$(BIN)/ruff" format

clean: ## Remove everything that these targets made
	rm -rf $(VENV) .tools build dist

build/lw-wrap: images/wrapper/lw-wrap.c
	@mkdir -p build
	$(CC) $(WRAPPER_FLAGS) -static -s -o $@ $<

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.product
	"$(BIN)/python" -m pip install --quiet "pip>=25.1"
	"$(BIN)/python" -m pip install --quiet --group dev
	@touch $@
