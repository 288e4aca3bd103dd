PYTHON ?= python3
PYTEST_OPTIONS ?= --numprocesses auto --maxprocesses 8 --dist loadfile
BIN := .venv/bin
# The versions of Python for which everything in constraints.txt has a wheel.
PINNED_PYTHONS := 3.11 3.12 3.13 3.14

# Each takes the folder of a virtual environment.
install = $1/bin/python -m pip install --quiet $$($1/bin/python scripts/torch_options.py)
pytest = OMP_NUM_THREADS=1 $1/bin/pytest $(PYTEST_OPTIONS)

.PHONY: demo test test-versions test-lowest test-newest test-gpu lint check-pins

demo: .venv/.train
	$(BIN)/signbit demo

test: .venv/.test
	$(call pytest,.venv)

# Both ends of the ranges in pyproject.toml, each in a new environment under build/.
test-versions: test-lowest test-newest

# Needs the oldest Python that signbit supports, as old releases have no wheels for later ones.
test-lowest:
	$(PYTHON) -m venv --clear build/lowest
	$(PYTHON) scripts/lowest_versions.py > build/lowest/constraints.txt
	$(call install,build/lowest) --constraint build/lowest/constraints.txt --editable '.[test]'
	$(call pytest,build/lowest)

test-newest:
	$(PYTHON) -m venv --clear build/newest
	$(call install,build/newest) --editable '.[test]'
	$(call pytest,build/newest)

# For a machine whose Python has CUDA torch, Triton and pytest already.
test-gpu:
	PYTHONPATH=src SIGNBIT_TEST_ALL=1 $(PYTHON) -m pytest -m gpu --ignore tests/importers/onnx --ignore tests/export

lint: .venv/.test .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A CPU build of torch has fewer requirements than PyPI's, so installing one can hide a conflict.
check-pins: .venv/.lint
	$(BIN)/python scripts/check_pins.py $(firstword $(PINNED_PYTHONS)) $(lastword $(PINNED_PYTHONS))

$(BIN)/python:
	$(if $(filter $(addsuffix .%,$(PINNED_PYTHONS)),$(shell $(PYTHON) --version)),,\
	  $(error $(PYTHON) is not one of Python $(PINNED_PYTHONS). Name one: make PYTHON=python3.13))
	$(PYTHON) -m venv .venv

# Each marker file stands for one of the extras in pyproject.toml.
.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(call install,.venv) --constraint constraints.txt --editable '.[$*]'
	touch $@
