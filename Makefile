# Each target installs what it needs into .venv, so only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick test-newest-python test-versions test-oldest test-newest minio lint docs bench torture fuzz

# The other versions of Python, PostgreSQL and RabbitMQ come from conda-forge, so their targets need micromamba.
VERSIONS ?= $(CURDIR)/.cache/versions
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
SERVERS_oldest := postgresql=13 rabbitmq-server=3.10
SERVERS_newest := postgresql=18 rabbitmq-server=4

# With PYTHONDONTWRITEBYTECODE set, each of the many processes would otherwise compile the source again.
COMPILE = $(BIN)/python -m compileall -q src tests scripts examples torture benchmarks
PYTEST = $(BIN)/pytest --dist loadgroup --no-loadscope-reorder
NO_SERVER := not (postgres or pgbouncer or rabbitmq or kafka)

# A sample of every package's tests. It leaves out the slowest, such as those that wait for a lease to expire.
QUICK_TESTS := \
	tests/test_*.py tests/contracts tests/django tests/drivers tests/formats tests/operations \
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

# The main paths, and the tests that lean hardest on a library, a server or the interpreter.
VERSION_TESTS := \
	tests/test_*.py tests/contracts tests/django tests/drivers tests/formats tests/hosting \
	tests/core --ignore tests/core/test_fidelity_properties.py \
	tests/stores/test_conformance.py tests/stores/test_migrations.py tests/stores/test_sql_send.py \
	tests/brokers/test_conformance.py tests/brokers/test_pika.py tests/brokers/test_rabbitmq.py \
	tests/brokers/test_backlogs.py tests/brokers/test_legacy_systems.py tests/codecs \
	tests/cli/test_status.py tests/console/test_pages.py tests/docs/test_pages.py \
	tests/endpoints/test_claim_check.py tests/endpoints/test_http_client.py tests/endpoints/test_http_source.py \
	tests/operations/test_reports.py tests/telemetry/test_metrics.py tests/time/test_workflows.py \
	tests/worker/test_first_run.py tests/worker/test_handlers.py examples

demo: .venv/.base
	$(BIN)/postroad demo $(ARGS)

# This uses more processes than a small machine has cores, because many tests wait for a server or a lease.
test: .venv/.with-dev
	$(COMPILE)
	$(PYTEST) --numprocesses 4 $(ARGS)

test-quick: .venv/.with-dev
	$(COMPILE)
	$(PYTEST) --numprocesses 3 -k '$(NO_SERVER)' $(QUICK_TESTS) $(ARGS)

# Django 6 does not install on the oldest Python, so Django's tests run here on PostgreSQL too.
test-newest-python: BIN = $(VERSIONS)/newest/bin
test-newest-python: $(VERSIONS)/newest/.installed
	$(COMPILE)
	$(PYTEST) --numprocesses 3 -k 'django or $(NO_SERVER)' $(QUICK_TESTS) $(ARGS)

test-versions: test-oldest test-newest

test-oldest test-newest: BIN = $(VERSIONS)/$*/bin
test-oldest test-newest: test-%: $(VERSIONS)/%/.installed $(VERSIONS)/%-servers/.installed
	$(COMPILE)
	POSTROAD_TEST_POSTGRES_BIN=$(VERSIONS)/$*-servers/bin POSTROAD_TEST_RABBITMQ_BIN=$(VERSIONS)/$*-servers/bin \
		$(PYTEST) --numprocesses 4 -k 'not (pgbouncer or kafka)' $(VERSION_TESTS) $(ARGS)

minio: $(VERSIONS)/minio/bin/minio

lint: .venv/.with-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/api_reference.py --check

docs: .venv/.with-dev
	$(BIN)/python scripts/api_reference.py

bench: .venv/.with-bench
	$(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

torture: .venv/.with-all $(VERSIONS)/newest-servers/.installed
	$(COMPILE)
	$(BIN)/python -m torture --newest $(VERSIONS)/newest-servers/bin $(ARGS)

fuzz: .venv/.with-fuzz
	$(BIN)/python -m fuzz $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Postroad needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# pip would compile on one core. Like pip, this passes over the files that do not compile.
.venv/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 .venv/lib || true
	@touch $@

# Postroad's dependencies are at the lowest versions allowed. What they and the tests need is at the newest that fits.
$(VERSIONS)/oldest/.installed: pyproject.toml Makefile
	$(CONDA_CREATE) $(@D) python=3.11 uv
	$(@D)/bin/uv pip compile --quiet --python $(@D) --resolution lowest-direct --no-deps --extra all \
		pyproject.toml --output-file $(@D)/lowest.txt
	$(@D)/bin/uv pip install --quiet --python $(@D) --compile-bytecode --constraint $(@D)/lowest.txt \
		--editable '.[dev]'
	@touch $@

$(VERSIONS)/newest/.installed: pyproject.toml Makefile
	$(CONDA_CREATE) $(@D) python=3.15 pip
	$(@D)/bin/pip install --quiet --disable-pip-version-check --root-user-action ignore --prefer-binary \
		--editable '.[dev]'
	@touch $@

$(VERSIONS)/minio/bin/minio:
	$(CONDA_CREATE) $(VERSIONS)/minio minio-server

$(VERSIONS)/%-servers/.installed: Makefile
	$(CONDA_CREATE) $(@D) $(SERVERS_$*)
	@touch $@
