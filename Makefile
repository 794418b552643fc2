PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint types

demo: .venv/demo-installed
	$(BIN)/dmlrt example lstm_digits

# Test processes already fill the cores, and idle BLAS threads would spin against them.
test: lint types
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy does not follow the package mapping, so it reads a linked view of the installed shape.
types: .venv/test-installed
	@view=$$(mktemp -d) && trap 'rm -r "$$view"' EXIT && mkdir "$$view/dmlrt" && \
	ln -s "$(CURDIR)"/api/* $(foreach d,gpu instructions lang runtime scripts,"$(CURDIR)/$(d)") "$$view/dmlrt" && \
	cd "$$view" && "$(CURDIR)/$(BIN)/mypy" --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p dmlrt

# Not python, which a venv that failed for want of ensurepip leaves behind.
$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[examples]"
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[apache,examples,dev]"
	touch $@
