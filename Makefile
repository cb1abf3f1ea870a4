PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PYTEST := $(BIN)/pytest -n 3 --dist worksteal
C_SOURCES := $(wildcard tfio/bridge/shim/* tfio/bridge/preload/* plugins/tfio_plugins/web/*.c \
	tfio/formats/examples/*.[ch])

export PATH := $(BIN):$(PATH)
# The tests start TensorFlow many times, which is slow if its bytecode is never kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-integration test-pip-only test-all lint simulate stores benchmarks wheels
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/has-test
	$(PYTEST) -m 'not (integration or heavy_server)' $(ARGS)

test-integration: $(VENV)/has-test
	$(PYTEST) -m integration $(ARGS)

# What `make test` does differently on a machine with only pip's packages: moto stands in for MinIO.
test-pip-only:
	env -u TFIO_TESTS_REQUIRE_ALL PATH=/usr/bin:/bin TFIO_TESTS_CORPUS=/nonexistent \
		$(MAKE) test ARGS="-m 's3_server and not (integration or heavy_server)' $(ARGS)"

test-all: $(VENV)/has-test
	TFIO_TESTS_WHOLE_SUITE=1 $(PYTEST) $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

simulate: $(VENV)/has-test
	$(BIN)/python -m tests.simulation $(ARGS)

stores: $(VENV)/has-test
	.ci/install conda-forge seaweedfs
	.ci/install debian radosgw ceph-mon ceph-osd
	PATH="$$PATH:$(CURDIR)/.tools/seaweedfs/bin" TFIO_TESTS_REQUIRE_ALL=1 \
		$(BIN)/pytest -v -m heavy_server tests/stores/test_other_servers.py $(ARGS)

benchmarks: $(VENV)/has-benchmarks .tools/kserve .tools/example-readers
	$(BIN)/python -m benchmarks --publish $(ARGS)

wheels: .tools/wheels
	PATH="$(CURDIR)/$</bin:$$PATH" .ci/build-wheels

.tools/wheels: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@ --group wheels

.tools/kserve: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ kserve-storage

.tools/example-readers: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ --no-deps tfx-bsl tfrecord crc32c

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

# Or every test process would compile TensorFlow's sources at the same time.
$(VENV)/has-test: COMPILE = --compile-bytecode

# has-GROUP: tfio and one of the dependency groups in pyproject.toml are installed.
$(VENV)/has-%: pyproject.toml hatch_build.py $(C_SOURCES) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --reinstall-package tfio $(COMPILE) \
		--editable '.[all,tensorflow]' --group $*
	touch $@
