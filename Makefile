PYTHON ?= python3
BIN := .venv/bin
# Without a GPU, torch must come from a CPU build: PyPI's Linux wheel pulls in gigabytes of CUDA.
TORCH := torch==2.13.0
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
PIP := $(BIN)/python -m pip install --quiet
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# The two builds of ONNX Runtime share a folder, so only one may be installed.
RUNTIME := $(if $(HAS_GPU),gpu,cpu)
TEST_EXTRAS := $(RUNTIME),train,serve,parquet,ray,bench,dev$(if $(HAS_GPU),$(shell echo ,tensorrt))

.PHONY: demo test lint gpu
demo: .venv/.demo
	$(BIN)/cqa-train examples/threads.jsonl --out demo/run
	$(BIN)/cqa-export demo/run --out demo/model --force
	$(BIN)/cqa-score examples/questions.jsonl --model demo/model --top-k 3 --format table

test: .venv/.dev
	$(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu: .venv/.dev
	$(BIN)/python -m benchmarks.gpu

.venv/.torch:
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && [ -z "$(HAS_GPU)" ]; then \
		$(PIP) --no-deps '$(TORCH)+cpu' 2>/dev/null || $(PIP) --no-deps '$(TORCH)+cpu' --index-url $(TORCH_CPU_INDEX); \
	else $(PIP) '$(TORCH)'; fi
	touch $@

.venv/.demo: pyproject.toml .venv/.torch
	$(PIP) --editable '.[$(RUNTIME),train]'
	touch $@

.venv/.dev: pyproject.toml .venv/.torch
	$(PIP) --editable '.[$(TEST_EXTRAS)]'
	touch $@
