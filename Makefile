PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-oldest lint docs benchmark clean

run: $(VENV)/installed
	$(BIN)/infer-cli classify test_data

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Vendors' builds of onnxruntime lag behind, so these also run on the oldest, with NumPy 1.
OLDEST_TESTS := tests/conformance tests/optimizing tests/test_driver.py \
	$(filter-out %cuda.py,$(wildcard tests/devices/test_*.py)) tests/formats/mindir \
	$(patsubst %,tests/preprocess/test_%.py,builtin execute opencv_filters transforms)
test-oldest: $(VENV)/installed-dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $(VENV)/oldest \
		"onnxruntime==1.24.*" "numpy==1.26.*"
	PYTHONPATH=$(abspath $(VENV))/oldest $(BIN)/pytest --numprocesses 2 -k "not resnet and not wrong_driver" $(OLDEST_TESTS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples/example-driver

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info benchmarks/work

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]" --editable examples/example-driver
	$(BIN)/python -c "import torch" 2>/dev/null || $(BIN)/python -m pip install --quiet torch==2.13.0
	touch $@ $(VENV)/installed
