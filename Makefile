PYTHON ?= python3
BIN := .venv/bin
SOURCE := $(shell find pipeline stages cache configs -name '*.py')

.PHONY: run test lint types

run: .venv/.installed
	$(BIN)/brdro-pipe run

# The cores go to pytest's processes, one thread each.
test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

lint: build/links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build && PYTHONPATH=links ../$(BIN)/lint-imports ../pyproject.toml --no-cache

types: build/links
	cd build && MYPYPATH=links ../$(BIN)/mypy --config-file ../pyproject.toml -p brdro_pipe

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	touch $@ .venv/.installed

# mypy and import-linter cannot follow setuptools' package-dir, so they read this tree of links.
build/links: .venv/.installed-dev $(SOURCE)
	rm -rf $@ && mkdir -p $@/brdro_pipe
	ln -s $(addprefix ../../../,$(wildcard pipeline/[!_]* pipeline/*__.py) stages cache configs) $@/brdro_pipe
