PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint accuracy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# 124 is how `hangwatch run` says that it ended a hang.
demo: .venv/demo.installed
	$(BIN)/hangwatch run --stall-timeout 5 -- $(BIN)/python examples/two_rank_hang.py; test $$? -eq 124

# Most tests wait for real processes, so more workers than cores pays.
test: .venv/dev.installed
	$(BIN)/python -m pytest --numprocesses 3 --dist worksteal

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

accuracy: .venv/dev.installed
	$(BIN)/python -m benchmarks.accuracy.score --mode run
	$(BIN)/python -m benchmarks.accuracy.score --mode attach
