PYTHON ?= python3
BIN := .venv/bin
# The versions that the published figures were measured with. Ferryman itself takes 2.11 and later.
TORCH ?= torch==2.14.1 torchvision==0.29.1

# The tests start many interpreters, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all api lint installed-check

demo: .venv/.installed
	$(BIN)/ferryman demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-all: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check src tests benchmarks docs/*.py
	$(BIN)/mypy
	$(BIN)/lint-imports

api: .venv/.installed
	$(BIN)/python docs/make_api.py > docs/api.md

installed-check: .venv/.installed-dev
	PYTHON=$(abspath $(BIN)/python) .ci/installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[dicom,geo,hf,onnx,ray,s3,slides,tensorboard,bench,dev]"
	touch $@
