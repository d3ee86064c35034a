# Needs only Python 3.11 or later. Everything is installed under this folder.
PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip install --quiet --disable-pip-version-check
EDITABLE := PYTHONWARNINGS=ignore $(BIN)/python $(PIP) -c constraints.txt -C editable_mode=strict --editable
FOLDERS := api common topologies scheduler sim profiler p4src hosts services controlplane testbed examples
# The editable install is a tree of links to these files, so it is made again when one comes or goes.
INSTALLED := .venv/installed-$(firstword $(shell find $(FOLDERS) -type f ! -name '*.pyc' | sort | cksum))

.PHONY: demo test lint install tools p4 clean

demo: $(INSTALLED)
	@$(BIN)/hire demo $(ARGS)

# With `worksteal` a file's tests mostly stay with one worker, and so share their cluster. Idle threads of
# OpenBLAS spin in every process that loads NumPy.
test: tools
	OPENBLAS_NUM_THREADS=1 HIRE_SHELL_PYTHON=$(CURDIR)/.venv-shell/bin/python \
		$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal $(ARGS)
test: JOBS ?= auto

lint: $(INSTALLED)-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

tools: $(INSTALLED)-dev .venv-shell/installed

# Needs p4c. The example's program has ours in it.
p4: $(INSTALLED)
	$(BIN)/python -m hire.p4src.wire_p4 > p4src/wire.p4
	$(BIN)/python -c 'from hire.p4src.program import *; compile_program(Path("p4src"))'
	$(BIN)/python tests/support/own_service.py

clean:
	rm -rf .venv .venv-shell build *.egg-info

$(INSTALLED): pyproject.toml constraints.txt
	@echo "Installing HIRE into .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@$(BIN)/python $(PIP) --upgrade 'pip>=23.1'
	@$(EDITABLE) .
	@rm -f .venv/installed-* && touch $@

$(INSTALLED)-dev: $(INSTALLED)
	@echo "Installing the tools for tests and lint" >&2
	@$(EDITABLE) '.[dev]'
	@# Tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile HIRE anew.
	@$(BIN)/python -m compileall -q build
	@touch $@

# p4runtime-shell needs an older protobuf than OR-Tools does.
.venv-shell/installed:
	@$(PYTHON) -m venv .venv-shell
	@.venv-shell/bin/python $(PIP) p4runtime-shell==0.0.6
	@touch $@
