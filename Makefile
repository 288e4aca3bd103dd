PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-gpu lint

demo: .venv/.train
	$(BIN)/signbit demo

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile

# For a machine whose Python has CUDA torch, Triton and pytest already.
test-gpu:
	PYTHONPATH=src SIGNBIT_TEST_ALL=1 $(PYTHON) -m pytest -m gpu --ignore tests/onnx --ignore tests/export

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Each marker file stands for one of the extras in pyproject.toml.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[$*]'
	touch $@
