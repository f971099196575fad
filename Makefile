# Every target sets up what it needs. CONTRIBUTING.md says what each proves.

PYTHON ?= python3
# tflite-runtime has no wheels past 3.11, and Home Assistant needs a recent Python.
PYTHON_311 ?= python3.11
PYTHON_313 ?= python3.13
HOMEASSISTANT_PYTHON ?= python3.14
EDGESIGHT_ARM ?= $(HOME)/.cache/edgesight-arm
VENV ?= .venv
BIN = $(VENV)/bin
# Most tests wait on other processes, so more workers than cores pay off.
JOBS ?= 4
PYTEST = -m pytest -n $(JOBS) --dist loadgroup

.PHONY: demo test lint bench test-slow test-system test-homeassistant test-arm test-python313 \
	test-newcomer test-cluster soak torture fuzz limits clean

demo: $(VENV)/has-demo
	$(BIN)/edgesight demo $(ARGS)

test: $(VENV)/has-test
	$(BIN)/python $(PYTEST) $(ARGS)
	@if $(PYTHON_311) -c '' 2>/dev/null; then $(MAKE) test-tflite-runtime; \
	else echo "skipped: the tests on tflite-runtime, which needs $(PYTHON_311)"; \
	test -z "$$EDGESIGHT_NO_SKIPS"; fi

.PHONY: test-tflite-runtime
test-tflite-runtime: .venv-tflite/ready
	.venv-tflite/bin/python $(PYTEST) -m "runtimes and not slow"

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-slow: export EDGESIGHT_MEDIAPIPE_PYTHON = $(CURDIR)/.venv-mediapipe/bin/python
test-slow: $(VENV)/has-test $(VENV)/has-demo .venv-tflite/ready .venv-mediapipe/ready \
		.venv-node-red/ready
	PATH="$(CURDIR)/.venv-node-red/node_modules/.bin:$$PATH" \
	$(BIN)/python $(PYTEST) -m slow $(ARGS)
	.venv-tflite/bin/python $(PYTEST) -m "runtimes and slow"

test-system: $(VENV)/has-test
	$(BIN)/pytest -m system tests/system -x $(ARGS)

test-homeassistant: $(VENV)/has-test .venv-homeassistant/ready
	EDGESIGHT_HOMEASSISTANT_PYTHON=$(CURDIR)/.venv-homeassistant/bin/python \
	$(BIN)/pytest -m homeassistant tests/home

test-arm: $(VENV)/has-test
	PYTHON=$(BIN)/python tests/arm/make-root.sh $(EDGESIGHT_ARM)
	$(EDGESIGHT_ARM)/venv/bin/python -m pytest -m arm -n 2 tests/arm $(ARGS)

test-python313:
	$(MAKE) PYTHON=$(PYTHON_313) VENV=.venv-313 .venv-313/has-test
	.venv-313/bin/python $(PYTEST)

test-newcomer: $(VENV)/has-test
	$(BIN)/pytest -m newcomer tests/newcomer $(ARGS)

test-cluster: $(VENV)/has-test .venv-nats/bin/nats-server
	PATH="$$PATH:$(CURDIR)/.venv-nats/bin" EDGESIGHT_NO_SKIPS=1 \
	$(BIN)/pytest -m cluster tests/cluster $(ARGS)

soak: $(VENV)/has-test
	$(BIN)/pytest -m soak tests/soak -s $(ARGS)

torture: $(VENV)/has-test
	$(BIN)/python -m tests.torture $(ARGS)

fuzz: $(VENV)/has-test $(VENV)/has-fuzz
	$(BIN)/python -m tests.fuzz $(ARGS)

limits: $(VENV)/has-test
	$(BIN)/pytest -m limits tests/limits $(ARGS)

bench: $(VENV)/has-test $(VENV)/has-bench .venv-tflite/ready .venv-mediapipe/ready
	$(BIN)/python -m benchmarks.throughput --chart docs/throughput.png
	status=0; for name in footprint yolo motion swap outbox teach agreement metered fleet; do \
		$(BIN)/python -m benchmarks.$$name || status=1; \
	done; exit $$status

clean:
	rm -rf .venv* .hypothesis .mypy_cache .pytest_cache .ruff_cache

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv-tflite/ready: pyproject.toml
	$(PYTHON_311) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[tflite-runtime,test]"
	touch $@

.venv-mediapipe/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mediapipe paho-mqtt
	touch $@

.venv-homeassistant/ready: tests/home/requirements.txt
	tests/home/make-venv.sh $(HOMEASSISTANT_PYTHON) $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

.venv-nats/bin/nats-server:
	tests/cluster/get-nats-server.sh .venv-nats

.venv-node-red/ready:
	npm install --silent --prefix $(@D) node-red@4
	touch $@
