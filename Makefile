PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu test-systemd test-yama lint bytecode accuracy bench soak picture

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
	$(BIN)/python -m pytest --numprocesses 4 --dist worksteal

# Real hangs on real GPUs. Each of the six gets a minute at most, and is skipped without a GPU.
test-gpu: .venv/dev.installed
	$(BIN)/python -m pytest -rs tests/gpu/real_hangs.py

# The shipped unit under real systemd, in a container. It needs root and debootstrap.
test-systemd: .venv/dev.installed
	tests/agent/systemd/run.sh

# Real hangs as an ordinary user under Yama, on Debian's kernel in a virtual machine. It needs qemu.
test-yama: bytecode
	tests/yama/run.sh

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

# An installed wheel has it. Without it, watching starts too late for a process that dies early.
bytecode: .venv/dev.installed
	$(BIN)/python -m compileall -q watchdog agent

accuracy: bytecode
	$(BIN)/python -m benchmarks.accuracy.score --mode run
	$(BIN)/python -m benchmarks.accuracy.score --mode attach

# Other people's software, healthy for three hours and then with 100 injected hangs.
soak: .venv/dev.installed
	$(BIN)/python -m benchmarks.soak.software
	$(BIN)/python -m benchmarks.soak.healthy
	$(BIN)/python -m benchmarks.soak.faults

# The README's picture. It needs chromium.
picture: .venv/demo.installed
	tools/readme_picture.sh

# Every figure in docs/figures.md but accuracy and the soak. The agent's need root.
bench: bytecode .venv/bench.installed
	for name in agent costs reader injob 'triage mixed failures' hub sudden_death comparison; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done
