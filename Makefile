PYTHON ?= python3
BIN := .venv/bin
# Without a GPU, torch must come from a CPU build: PyPI's Linux wheel pulls in gigabytes of CUDA.
TORCH := torch==2.13.0
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint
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

.venv/.torch:
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) --no-deps '$(TORCH)+cpu' 2>/dev/null || $(PIP) --no-deps '$(TORCH)+cpu' --index-url $(TORCH_CPU_INDEX); \
	else $(PIP) '$(TORCH)'; fi
	touch $@

.venv/.demo: pyproject.toml .venv/.torch
	$(PIP) --editable '.[cpu,train]'
	touch $@

.venv/.dev: pyproject.toml .venv/.torch
	$(PIP) --editable '.[cpu,train,serve,parquet,ray,bench,dev]'
	touch $@
