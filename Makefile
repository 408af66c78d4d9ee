PYTHON ?= python3
PROGRAMS ?= 3000
VENV ?= .venv
BIN := $(VENV)/bin
RUNTIME := pyproject.toml $(wildcard runtime/* runtime/*/* runtime/*/*/*)
SITE = $(shell $(BIN)/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
PEERS := build/peers
LIBRARIES := build/libraries
TIMED := build/timed-libraries
PACKAGE := build/package
CUDA := build/cuda
PYTHON_VERSION := $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())")
TOOLS := build/tools$(PYTHON_VERSION)
GLIBC ?= 2.28
LIST_GROUP := -c "import sys, tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['dependency-groups'][sys.argv[1]], sep='\n')"
JOBS ?= $(shell nproc)

.PHONY: demo test lint typecheck fuzz bench bench-cuda bench-libraries timed-libraries strain clean $(PACKAGE) \
	test-python test-numpy test-pandas test-x86-64 test-without-onednn test-onednn test-sanitized test-aarch64 test-libraries \
	test-cuda test-mach-o test-wine test-wheel wheel sdist cross-macos cross-windows

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

# OpenBLAS's idle threads would spin on the other workers' cores.
test: $(VENV)/dev
	$(PRELOAD) OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/pytest -q -n auto --maxprocesses 4 $(TESTS)

lint: $(VENV)/dev $(PACKAGE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(PACKAGE) && PYTHONPATH=.:$(SITE) $(abspath $(BIN))/python -S $(abspath $(BIN))/lint-imports \
		--no-logo --no-cache ../../pyproject.toml

typecheck: $(VENV)/dev $(PACKAGE)
	cd $(PACKAGE) && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../mypy jitfuse

# mypy and import-linter need the package as it is installed, with codegen/ inside it.
# Empty files stand for the extensions, and `python -S` keeps the editable install from hiding the copy.
$(PACKAGE):
	rm -rf $@ && mkdir -p $@
	cp -r jitfuse $@/ && cp -r codegen $@/jitfuse/
	touch $@/jitfuse/_runtime.py $@/jitfuse/_onednn.py $@/jitfuse/_cuda.py

fuzz: $(VENV)/dev
	JITFUSE_PROGRAMS=$(PROGRAMS) $(BIN)/pytest -q tests/differential

bench: $(PEERS)/peers timed-libraries  # RESUME=1 goes on with a run that was cut short
	$(PEERS)/bin/python bench/run.py --libraries $(abspath $(TIMED)/bin/python) $(if $(RESUME),--resume)

bench-cuda:
	$(MAKE) build/gpu-peers/installed VENV=build/gpu-peers PACKAGES="cupy-cuda13x 'jax[cuda13]' torch"
	build/gpu-peers/bin/python bench/gpu.py --json build/gpu.json
	build/gpu-peers/bin/python bench/gpu_sizes.py

bench-libraries: timed-libraries
	$(TIMED)/bin/python bench/libraries.py

timed-libraries:
	$(MAKE) $(TIMED)/installed VENV=$(TIMED) PACKAGES="-r bench/requirements.txt"

strain: $(PEERS)/peers test-sanitized
	$(PEERS)/bin/python bench/strain.py

# Each of these has an environment of its own under build/.

test-python:  # PYTHON=python3.14
	$(MAKE) test VENV=build/$(shell $(PYTHON) -c "import sys; print(sys.implementation.cache_tag)")

test-numpy:  # NUMPY=2.2
	$(MAKE) test VENV=build/numpy-$(NUMPY) PACKAGES="numpy==$(NUMPY).*"

test-pandas:  # PANDAS=2.3
	$(MAKE) test VENV=build/pandas-$(PANDAS) PACKAGES="pandas==$(PANDAS).*"

test-without-onednn:
	$(MAKE) test VENV=build/without-onednn CMAKE="-C cmake.define.JITFUSE_ONEDNN=OFF"

test-onednn:  # ONEDNN=the prefix of a oneDNN 3 that threads with OpenMP
	CMAKE_PREFIX_PATH=$(ONEDNN) $(MAKE) test VENV=build/onednn

test-sanitized:
	$(MAKE) test VENV=build/sanitized CMAKE="-C cmake.define.JITFUSE_SANITIZE=ON" \
		TESTS="tests/frontend tests/onednn/test_weights.py tests/test_api.py tests/differential/test_regressions.py" \
		PRELOAD="ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
		LD_PRELOAD='$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)'"

test-x86-64:  # LEVEL=x86-64, x86-64-v3 or x86-64-v4
	$(MAKE) test TESTS="--cpu $(LEVEL) tests/ops tests/codegen tests/differential tests/frontend/test_loops.py"

# The random programs are 2,080, in 16 runs that each have a seed.
test-cuda: $(CUDA)/gpu
	$(CUDA)/bin/python -m pytest -q -n $(JOBS) --gpu real tests/gpu tests/ops/test_table.py -k "not evaluated" \
		$(addprefix tests/differential/test_,scripts.py whole_programs.py regressions.py memories.py)
	JITFUSE_PROGRAMS=400 $(CUDA)/bin/python -m pytest -q -n $(JOBS) --gpu real $(addprefix tests/gpu/test_,shapes.py mixed_programs.py)
	seq 16 | xargs -P $(JOBS) -I{} env JITFUSE_PROGRAMS=130 JITFUSE_SEED={} \
		$(CUDA)/bin/python -m pytest -q --gpu real tests/differential/test_programs.py::test_random_programs

test-aarch64:
	tools/test_aarch64.sh

test-mach-o:
	$(MAKE) test TESTS="--mach-o tests/ops tests/codegen tests/differential"

test-wine: cross-windows
	tools/test_wine.sh build/windows-x86_64/wheel/*.whl

test-wheel: wheel
	PYTHON=$(PYTHON) tools/wheels/test.sh build/linux/wheel/*.whl

test-libraries: $(LIBRARIES)/suites  # SUITES="numpy pvlib"
	$(LIBRARIES)/bin/python tests/libraries/run.py $(SUITES)

# These put what they make in dist/, for the version of $(PYTHON).

wheel: $(TOOLS)/wheels  # GLIBC=system builds with your own compiler, for systems as new as yours
	$(TOOLS)/bin/python tools/wheels/build.py linux --glibc $(GLIBC)

sdist: $(TOOLS)/wheels
	$(TOOLS)/bin/python -m build --sdist

cross-macos: $(TOOLS)/wheels $(TOOLS)/cross
	$(TOOLS)/bin/python tools/wheels/build.py macos-arm64
	$(TOOLS)/bin/python tools/wheels/build.py macos-x86_64

cross-windows: $(TOOLS)/wheels $(TOOLS)/cross
	$(TOOLS)/bin/python tools/wheels/build.py windows-x86_64

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An editable install: only a change to the C++ or to the dependencies needs another.
$(VENV)/installed: $(RUNTIME) | $(BIN)/pip
	$(BIN)/pip install -q -e '.$(EXTRAS)' $(PACKAGES) -C cmake.define.JITFUSE_WERROR=$(if $(CI),ON,OFF) $(CMAKE)
	$(BIN)/python -m compileall -q jitfuse codegen
	touch $@

$(VENV)/dev: pyproject.toml | $(VENV)/installed
	$(BIN)/python $(LIST_GROUP) dev > $@.txt
	$(BIN)/pip install -q --no-compile -r $@.txt $(PACKAGES)
	-$(BIN)/python -m compileall -qq -j0 -x /tests/ $(SITE)  # pip would use one core, and compile the libraries' tests
	touch $@

$(TOOLS)/bin/pip:
	$(PYTHON) -m venv $(TOOLS)

$(TOOLS)/wheels $(TOOLS)/cross: pyproject.toml | $(TOOLS)/bin/pip
	$(TOOLS)/bin/python $(LIST_GROUP) $(@F) > $@.txt
	$(TOOLS)/bin/pip install -q -r $@.txt
	touch $@

$(CUDA)/gpu: $(RUNTIME)
	$(MAKE) $(CUDA)/dev VENV=$(CUDA) EXTRAS=[cuda] PACKAGES="cupy-cuda13x torch"
	touch $@

# OpenVINO goes in without its telemetry package.
$(PEERS)/peers: $(RUNTIME)
	$(MAKE) $(PEERS)/installed VENV=$(PEERS) \
		PACKAGES="torch==2.13.0 jax numba bottleneck numbagg pandas numexpr dask[array,distributed] onnx onnxruntime onnxscript scikit-learn matplotlib huggingface_hub tokenizers"
	$(PEERS)/bin/pip install -q --no-deps openvino
	touch $@

# pvlib's tests come only with its sources.
$(LIBRARIES)/suites: $(RUNTIME) tests/libraries/requirements.txt
	$(MAKE) -B $(LIBRARIES)/installed VENV=$(LIBRARIES) PACKAGES="-r tests/libraries/requirements.txt"
	rm -rf $(LIBRARIES)/sources
	$(LIBRARIES)/bin/pip download -q --no-deps --no-binary pvlib -d $(LIBRARIES)/sources \
		-c tests/libraries/requirements.txt pvlib
	tar -xzf $(LIBRARIES)/sources/pvlib-*.tar.gz -C $(LIBRARIES)/sources
	touch $@
