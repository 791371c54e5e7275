PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-oldest lint docs benchmark clean

run: $(VENV)/installed
	$(BIN)/infer-cli classify test_data

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Some tests of each dependency, on the lowest releases that pyproject.toml allows.
OLDEST_TESTS := tests/conformance tests/optimizing tests/test_driver.py tests/test_release.py \
	$(patsubst %,tests/devices/test_%.py,choosing lowering model openvino providers runtime) \
	tests/devices/opencl/test_fft.py tests/formats/mindir tests/formats/test_old_opsets.py \
	$(filter-out %budget.py,$(wildcard tests/preprocess/test_*.py)) \
	$(patsubst %,tests/models/test_%.py,build folder_contents revisions) \
	tests/cli/test_commands.py tests/spec/test_labels.py tests/support/test_text.py \
	tests/jobs/test_report.py::test_an_eval_report tests/runners/test_ray.py \
	tests/teaching/test_embed.py::test_each_format_holds_the_exact_vectors_and_no_failure \
	tests/models/test_tokenizing.py tests/jobs/test_xmp.py tests/jobs/test_whole_outputs.py \
	tests/sources/test_containers.py tests/sources/test_web.py \
	tests/sources/test_s3.py::test_objects_containers_and_failures
# The slow ones are left out, and the packed TIFFs, which the oldest imagecodecs cannot write.
OLDEST_SKIPPED := resnet or wrong_driver or (whole and not whole_outputs) or 100_000 or a_damaged_file \
	or crashes_the_decoder or on_cuda or the_card or packed or mindir_classifiers or other_kinds_of_model or though_a_worker_is_killed
test-oldest: $(VENV)/installed-dev $(VENV)/oldest
	PYTHONPATH=$(abspath $(VENV))/oldest PYTHONDONTWRITEBYTECODE= $(BIN)/pytest \
		--disable-plugin-autoload -p xdist --numprocesses 2 --dist worksteal \
		-k "not ($(OLDEST_SKIPPED))" $(OLDEST_TESTS)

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

# PyTorch is held at its release for timm, or pip would fetch a newer one with gigabytes for CUDA.
$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -c "import torch" 2>/dev/null || $(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet --editable ".[dev]" --editable examples/example-driver
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[export]" \
		"torch==$$($(BIN)/python -m pip show torch | sed -n 's/^Version: //p')"
	touch $@ $(VENV)/installed

$(VENV)/oldest: $(VENV)/installed-dev
	rm -rf $@
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ \
		--resolution lowest-direct --only-binary :all: --requirements pyproject.toml \
		--extra crypto --extra formats --extra opencl --extra parquet --extra raw --extra ray --extra s3
