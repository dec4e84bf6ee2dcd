PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# An installed package has its bytecode. Without this, an editable one would be compiled at every command.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-real lint bench clean

# Each set of extras is installed once, and again when the requirements change.
$(VENV)/.has-%: pyproject.toml constraints.txt
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.$(if $(filter core,$*),,[$*])'
	@touch $@ $(if $(filter dev,$*),$(VENV)/.has-test)

demo: $(VENV)/.has-core
	@PATH="$(BIN):$$PATH" examples/demo/run

# The real tests import the clouds' libraries, which this does not install.
test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --dist worksteal --ignore tests/real $(ARGS)

test-slow test-real: $(VENV)/.has-dev
	PATH="$(BIN):$$PATH" testbed/run-tests $(ARGS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(VENV)/.has-dev
	PATH="$(BIN):$$PATH" benchmarks/run $(ARGS)

clean:
	rm -rf $(VENV) build dist .*_cache
