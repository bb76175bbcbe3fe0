# Every target but test-gpu, test-matrix and wheel sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
DEMO := profiles/demo
CPP := $(shell find csrc tests examples benchmarks -name '*.h' -o -name '*.cpp' -o -name '*.cu')

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-gpu test-matrix soak sanitize lint format bench wheel clean

demo: .venv/has-examples
	@rm -rf $(DEMO)/before* $(DEMO)/after*
	@printf '\n== 1. Run the job, and read the first finding\n'
	$(BIN)/torch-nvtx profile --skip 5 --steps 10 --top 10 -o $(DEMO)/before -- python examples/photos.py
	$(BIN)/torch-nvtx report $(DEMO)/before* -f -o $(DEMO)/report.html
	@printf '\n== 2. Ask what a cure would gain\n'
	$(BIN)/torch-nvtx what-if $(DEMO)/before* --without data
	@printf '\n== 3. Cure it, and run again\n'
	$(BIN)/torch-nvtx profile --skip 5 --steps 10 --top 4 -o $(DEMO)/after -- python examples/photos.py --shrink-once
	@printf '\n== 4. Set the result beside the prediction\n'
	$(BIN)/torch-nvtx diff $(DEMO)/before* $(DEMO)/after* --top 3
	@printf '\nThe page of the first run, with its timeline, is in $(DEMO)/report.html\n'

test: .venv/has-test
	$(BIN)/torch-nvtx build
	$(BIN)/pytest -n 3 --dist worksteal $(TEST_FLAGS)

test-gpu:
	PYTHON=$(PYTHON) .ci/test-gpu

test-matrix:
	.ci/matrix

soak: .venv/has-test
	$(BIN)/python tests/stress/soak.py

sanitize: .venv/has-lint
	.ci/sanitize

lint: .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(BIN)/python .ci/tidy.py $(CPP)

format: .venv/has-lint
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CPP)

bench: .venv/has-bench
	$(BIN)/python benchmarks/layers.py
	$(BIN)/python benchmarks/tiny_layers.py
	$(BIN)/python benchmarks/outside_window.py
	$(BIN)/python benchmarks/lines.py
	$(BIN)/python benchmarks/costs.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/ranges.py
	$(BIN)/python benchmarks/inductor.py
	$(BIN)/python benchmarks/trainers.py
	$(BIN)/python benchmarks/report_speed.py
	$(BIN)/python benchmarks/trace_speed.py
	$(BIN)/python benchmarks/many_ranks.py
	$(BIN)/python benchmarks/replay_speed.py
	$(BIN)/python benchmarks/cuda_graphs.py
	$(BIN)/python benchmarks/large_page.py
	$(BIN)/python benchmarks/timeline.py
	$(BIN)/python benchmarks/first_build.py
	$(BIN)/python benchmarks/breakdown.py

# For the torch of PYTHON, and for those in TORCHES, as in TORCHES='torch==2.10.0 torch==2.13.0'.
wheel:
	$(PYTHON) -m venv --clear build/wheel-tools
	build/wheel-tools/bin/pip install --quiet --disable-pip-version-check auditwheel build patchelf wheel
	build/wheel-tools/bin/python .ci/make_wheel.py --python $(PYTHON) $(TORCHES:%='%')

clean:
	rm -rf .venv build dist *.egg-info torch_nvtx/*.so torch_nvtx/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Each extra holds the one before it.
.venv/has-%: pyproject.toml setup.py $(filter csrc/%,$(CPP)) | $(BIN)/pip
	@echo "Installing into .venv. The first time, this fetches torch and takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch .venv/has-examples $(if $(filter lint bench,$*),.venv/has-test) $@
