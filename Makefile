PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: demo test lint

demo: $(VENV)/.plain
	$(VENV)/bin/eyestream track examples/sample.mp4 -o tracks.csv --overwrite
	@head -n 4 tracks.csv

test: $(VENV)/.dev
	$(VENV)/bin/pytest -n 3 --dist worksteal

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

# A strict editable install links each file, so it is renewed when a file is added or removed.
SOURCES := $(shell find app collector producers shared tracks training vision workers -type f ! -path '*/__pycache__/*')
LISTING := $(shell echo $(sort $(SOURCES)) | cksum | cut -d ' ' -f 1)
INSTALL := $(VENV)/bin/pip install --quiet --config-settings editable_mode=strict --editable

$(VENV)/.plain: pyproject.toml $(VENV)/.files-$(LISTING)
	$(INSTALL) .
	@touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.files-$(LISTING)
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.plain

$(VENV)/.files-$(LISTING):
	$(PYTHON) -m venv $(VENV)
	@rm -f $(VENV)/.files-*
	@touch $@
