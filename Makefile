PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow lint reference site install

demo: .venv/no-extras runs/demo-bench.h5
	$(BIN)/hrl train object-planner --env hrl/Workbench-v0 --steps 4000 --out runs/demo-bench dataset=runs/demo-bench.h5
	$(BIN)/hrl train her --env FetchPush-v4 --steps 35000 --out runs/demo-push eval.every=5000
	$(BIN)/hrl train examples/large_maze.yaml --out runs/demo-maze

runs/demo-bench.h5: | .venv/no-extras
	$(BIN)/hrl data collect tinker --env hrl/Workbench-v0 --episodes 100 --noise 0.1 --out $@

test: install
	$(BIN)/python -m compileall -q hrl  # once, and not in each process that a test starts
	$(BIN)/pytest -n 2 --dist worksteal

slow: install
	$(BIN)/pytest -n 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/make_reference.py > docs/reference.md
	$(BIN)/python docs/make_api.py > docs/api.md

site: install
	$(BIN)/mkdocs build --strict

install: .venv/installed

.venv/no-extras: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed: .venv/no-extras
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps gym-pusht metaworld
	touch $@
