PYTHON ?= python3
BIN := .venv/bin
# The versions that Bytewall is developed on; the package itself takes torch 2.9 to 2.14.
ifeq ($(shell uname -m),aarch64)
TORCH := torch==2.9.1
VISION := torchvision==0.24.1
else
TORCH := torch==2.14.1
VISION := torchvision==0.29.1
endif

.PHONY: demo test lint install

install: .venv/installed

.venv/runnable: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(TORCH) --editable .
	touch $@

.venv/installed: .venv/runnable
	$(BIN)/python -m pip install --quiet $(TORCH) $(VISION) --editable ".[vision,dev]"
	touch $@

demo: .venv/runnable
	$(BIN)/bytewall demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
