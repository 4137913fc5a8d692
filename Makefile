VENV ?= .venv
BIN := $(VENV)/bin
DEMO := DENTPIPE_HOME=demo/home $(BIN)/dentpipe
PYTHON_VERSION := $(shell cat .python-version)
# In alphabetical order the deployment tests, which take longest, start early and leave no core idle.
PYTEST := dentpipe_tests/isolate $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
REQUIREMENTS := --constraint constraints.txt --editable '.[dev]'
HAS_UV := $(shell command -v uv)

# The first interpreter of the required version. `make PYTHON=/path/to/python` overrides it.
PYTHON ?= $(shell for python in python$(PYTHON_VERSION) python3; do \
	$$python --version 2>&1 | grep -qF 'Python $(PYTHON_VERSION).' && echo $$python && break; done)

.PHONY: install test test-unit test-integration test-deployment lint demo

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt .python-version
	$(if $(HAS_UV)$(PYTHON),,$(error Install Python $(PYTHON_VERSION), or install uv, which downloads it))
	$(if $(shell command -v c++),,$(error Install a C++ compiler such as g++, which pyjpegls needs to build))
ifdef HAS_UV
	uv venv --clear --seed --python $(or $(PYTHON),$(PYTHON_VERSION)) $(VENV)
	uv pip install --python $(VENV) $(REQUIREMENTS)
else
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --no-compile $(REQUIREMENTS)
endif
	touch $@

test: install
	$(PYTEST)

test-unit test-integration test-deployment: test-%: install
	$(PYTEST) -m $*

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for recipe in models/*/recipe.py; do $(BIN)/mypy $$recipe || exit; done # The modules have the same name.
	$(BIN)/lint-imports --no-cache

demo: install
	rm -rf demo/home demo/simulated-north demo/simulated-south
	$(DEMO) simulate demo/simulated-north --patients 3 --scanner 1
	$(DEMO) simulate demo/simulated-south --patients 2 --scanner 2 --labelled 1
	$(DEMO) run demo/simulated-north --cohort simulated-north
	$(DEMO) run demo/simulated-south --cohort simulated-south
	$(DEMO) report --out demo/report.html
	@echo
	@echo "Open demo/report.html. For Dagster, MLflow and the dashboard:"
	@echo "    $(DEMO) up"
