# Each target installs what it needs into .venv, so only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick lint docs bench torture

PYTEST := $(BIN)/pytest --dist loadgroup --no-loadscope-reorder

# A sample of every package's tests. It leaves out the slowest, such as those that wait for a lease to expire.
QUICK_TESTS := \
	tests/test_layout.py tests/contracts tests/drivers tests/formats tests/operations \
	tests/core --ignore tests/core/test_fidelity_properties.py \
	tests/stores --ignore tests/stores/upgrade \
	tests/patterns --ignore tests/patterns/test_kills.py \
	tests/brokers/test_intake.py tests/brokers/test_ordering.py tests/brokers/test_urls.py \
	tests/brokers/test_routing.py tests/brokers/test_transports.py tests/brokers/test_wire.py \
	tests/cli/test_status.py tests/console/test_pages.py tests/demo/test_rules.py \
	tests/docs/test_api_reference.py tests/docs/test_links.py \
	tests/endpoints/test_folder_sink.py tests/endpoints/test_http_client.py tests/endpoints/test_http_source.py \
	tests/worker/test_batch_sizer.py tests/worker/test_handlers.py tests/worker/test_retries.py \
	tests/worker/test_wait.py tests/isolation/test_middleware.py \
	tests/subscriptions/test_hops.py tests/subscriptions/test_matching.py tests/subscriptions/test_renaming.py \
	tests/subscriptions/test_versions.py tests/telemetry/test_metrics.py \
	tests/time/test_cancel.py tests/time/test_processes.py tests/time/test_watch.py \
	tests/testing/test_harness.py tests/testing/test_requests_and_patterns.py

demo: .venv/.base
	$(BIN)/postroad demo $(ARGS)

# This uses more processes than a small machine has cores, because many tests wait for a server or a lease.
test: .venv/.with-dev
	$(BIN)/python -m compileall -q src
	$(PYTEST) --numprocesses 4 $(ARGS)

test-quick: .venv/.with-dev
	$(BIN)/python -m compileall -q src
	$(PYTEST) --numprocesses 3 -k 'not (postgres or pgbouncer or rabbitmq or kafka)' $(QUICK_TESTS) $(ARGS)

lint: .venv/.with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/api_reference.py --check

docs: .venv/.with-dev
	$(BIN)/python scripts/api_reference.py

bench: .venv/.with-bench
	$(BIN)/python -m benchmarks $(ARGS)

torture: .venv/.with-all
	$(BIN)/python -m torture $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Postroad needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@
