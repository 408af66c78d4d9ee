PYTHON ?= python3
PROGRAMS ?= 3000
VENV := .venv
BIN := $(VENV)/bin
RUNTIME := pyproject.toml $(wildcard runtime/* runtime/*/*)

.PHONY: demo test lint typecheck fuzz bench clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy needs the package as it is installed, with codegen/ inside it.
typecheck: $(VENV)/dev
	rm -rf build/typecheck && mkdir -p build/typecheck
	cp -r jitfuse build/typecheck/ && cp -r codegen build/typecheck/jitfuse/
	cd build/typecheck && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy jitfuse

fuzz: $(VENV)/dev
	JITFUSE_PROGRAMS=$(PROGRAMS) $(BIN)/pytest -q tests/differential

bench: $(VENV)/installed
	for name in sizes memory overhead compile_time ranking; do $(BIN)/python bench/$$name.py || exit; done

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# An editable install: only a change to the C++ or to the dependencies needs another.
$(VENV)/installed: $(RUNTIME) | $(BIN)/pip
	$(BIN)/pip install -q -e . -C cmake.define.JITFUSE_WERROR=$(if $(CI),ON,OFF)
	touch $@

$(VENV)/dev: pyproject.toml | $(VENV)/installed
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['dependency-groups']['dev'], sep='\n')" > $@.txt
	$(BIN)/pip install -q -r $@.txt
	touch $@
