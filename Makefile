# Each target does its own set-up. A machine needs Python 3.11+, Node 20+ and make.

UV ?= $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked
# The frameworks pin older releases of some of our dependencies, so they have an environment of their own.
RUN_FRAMEWORKS := UV_PROJECT_ENVIRONMENT=.venv-frameworks $(RUN) --no-default-groups --group frameworks
NODE_MODULES := tests/js/node_modules/.package-lock.json
PYTEST := pytest -q -n 2 --ignore tests/frameworks --ignore tests/local_model
FUZZ_SECONDS ?= 20

.PHONY: demo test lint format test-frameworks test-local-model test-newest test-lowest bench fuzz web

demo: $(NODE_MODULES) | $(UV)
	@$(RUN) --quiet python examples/demo.py

test: $(NODE_MODULES) | $(UV)
	$(RUN) $(PYTEST)

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

format: | $(UV)
	$(RUN) ruff check --fix .
	$(RUN) ruff format .

test-frameworks: $(NODE_MODULES) | $(UV)
	$(RUN_FRAMEWORKS) pytest -q tests/frameworks

fuzz: | $(UV)
	$(RUN) --group fuzz python fuzz/run.py --seconds $(FUZZ_SECONDS)

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(NODE_MODULES): tests/js/package-lock.json
	cd tests/js && npm ci --silent --ignore-scripts
