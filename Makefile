# Each target does its own set-up. A machine needs Python 3.11+, Node 20+ and make.

# Without cached bytecode, every process of the tests compiles the package again.
unexport PYTHONDONTWRITEBYTECODE
UV ?= $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked
# The frameworks pin older releases of some of our dependencies, so they have an environment of their own.
RUN_FRAMEWORKS := UV_PROJECT_ENVIRONMENT=.venv-frameworks $(RUN) --no-compile-bytecode --no-default-groups --group frameworks
NODE_MODULES := tests/js/node_modules/.package-lock.json
WEB_BUNDLE := examples/web/public/bundle.js
WORKSPACE := node_modules/.package-lock.json
CLIENT := client/dist/index.js
KITS_BUNDLE := examples/kits/public/dist/use-chat.js
LOCAL_MODEL ?= .cache/local-model
NEWEST_PYTHON ?= 3.14
# Tests often wait, so three of them keep two cores busy.
PYTEST := pytest -q -n 3 --dist worksteal --ignore tests/frameworks --ignore tests/other_frameworks --ignore tests/kits --ignore tests/local_model
FUZZ_SECONDS ?= 320

.PHONY: demo test test-all test-exhaustive lint format test-frameworks test-frameworks-lowest test-frameworks-newest test-other-frameworks test-client test-kits test-local-model test-newest test-lowest bench soak fuzz web kits

demo: $(NODE_MODULES) $(KITS_BUNDLE) | $(UV)
	@UV_PROJECT_ENVIRONMENT=.venv-demo $(RUN) --quiet --no-compile-bytecode --no-default-groups --group demo python examples/demo.py

test: $(NODE_MODULES) | $(UV)
	$(RUN) $(PYTEST)

test-all: test test-exhaustive

# The tests that only multiply cases, repeat them on PostgreSQL, or wait in real time.
test-exhaustive: $(NODE_MODULES) | $(UV)
	UV="$(abspath $(UV))" $(RUN) $(PYTEST) -m exhaustive

lint: | $(UV)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

format: | $(UV)
	$(RUN) ruff check --fix-only .
	$(RUN) ruff format .

test-frameworks: $(NODE_MODULES) | $(UV)
	$(RUN_FRAMEWORKS) pytest -q -n 2 --dist worksteal -m '' tests/frameworks

# Each end of the ranges in the frameworks' extras, with the tests that depend most on a release.
test-frameworks-lowest: PINS = $(shell grep -F '= ["agent-events[server]", ' pyproject.toml | grep -oE '[a-z-]+>=[0-9.]+' | sed -E "s/(.*)>=(.*)/'\1==\2.*'/")
test-frameworks-lowest test-frameworks-newest: | $(UV)
	$(UV) venv --quiet --clear --python 3.11 .venv-$@
	$(UV) pip install --quiet --no-compile-bytecode --python .venv-$@ -e '.[langgraph,pydantic-ai,openai-agents,google-adk]' --group frameworks $(PINS)
	.venv-$@/bin/python -m pytest -q tests/frameworks/*/test_parity.py tests/frameworks/test_guardrails.py

# The guide to a framework that has no adapter.
test-other-frameworks: $(NODE_MODULES) | $(UV)
	$(UV) venv --quiet --clear --python 3.11 .venv-$@
	$(UV) pip install --quiet --no-compile-bytecode --python .venv-$@ -e '.[server]' 'strands-agents[openai]==1.70.*' 'ag-ui-strands==1.0.*' pytest pytest-asyncio pytest-timeout hypothesis anthropic
	.venv-$@/bin/python -m pytest -q tests/other_frameworks

# Building the npm package checks its types.
test-client: $(CLIENT)
	cd client && npm run --silent lint && npm test --silent

# It needs Chromium.
test-kits: $(NODE_MODULES) $(WEB_BUNDLE) $(KITS_BUNDLE) | $(UV)
	$(RUN_FRAMEWORKS) pytest -q -m '' tests/kits

# It needs micromamba, and downloads llama.cpp and a 135M model once.
test-local-model: $(NODE_MODULES) | $(UV)
	$(RUN) --group local-model tests/local_model/setup.sh $(LOCAL_MODEL)
	LOCAL_MODEL=$(LOCAL_MODEL) $(RUN) pytest -q tests/local_model

test-newest:
	UV_PROJECT_ENVIRONMENT=.venv-newest $(MAKE) test RUN="$(RUN) --no-compile-bytecode --python $(NEWEST_PYTHON)"

# The lowest release of each dependency that pyproject.toml allows, with the tests that depend most on them.
test-lowest: $(NODE_MODULES) | $(UV)
	$(UV) venv --quiet --clear --python 3.11 .venv-lowest
	$(UV) pip install --quiet --no-compile-bytecode --python .venv-lowest --resolution lowest-direct -e '.[server,postgres,otel]' --group dev
	.venv-lowest/bin/python -m $(PYTEST) $(addprefix tests/,cli core http storage server/process translators/a2a translators/ag_ui)

web: $(WEB_BUNDLE) | $(UV)
	$(RUN) uvicorn --factory examples.web.app:create_app

kits: $(KITS_BUNDLE) | $(UV)
	$(RUN) uvicorn --factory examples.kits.app:create_app

bench: $(NODE_MODULES) | $(UV)
	$(RUN_FRAMEWORKS) python -m benchmarks $(BENCH)

soak: | $(UV)
	$(RUN) python -m benchmarks.soak
	$(RUN_FRAMEWORKS) python -m benchmarks.soak_takeover --quick

fuzz: | $(UV)
	$(RUN) --group fuzz python fuzz/run.py --seconds $(FUZZ_SECONDS)

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv

$(NODE_MODULES): tests/js/package-lock.json
	cd tests/js && npm ci --silent --ignore-scripts

$(WORKSPACE): package-lock.json
	npm ci --silent --ignore-scripts

$(CLIENT): $(WORKSPACE) client/tsconfig.json $(wildcard client/src/*)
	cd client && npm run --silent build

$(KITS_BUNDLE): $(CLIENT) $(wildcard examples/kits/*.js*)
	cd examples/kits && npm run --silent build

$(WEB_BUNDLE): $(wildcard examples/web/*.js*)
	cd examples/web && npm ci --silent --ignore-scripts && npm run --silent build
