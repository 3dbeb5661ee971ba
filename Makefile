# Everything installs into .venv, and into .venvs/ for what needs pins of its own.

PYTHON := .venv/bin/python
UV := .venv/bin/uv
RUN := .venv/.run
DEV := .venv/.dev
PINNED := --quiet --compile-bytecode --constraint constraints.txt
PYTEST := -m pytest -q -n 2 --dist loadfile --durations 8

export DAGSTER_DISABLE_TELEMETRY := true

.PHONY: dev test lint test-slow test-live test-install test-dagster-shell test-starlake bench docs constraints

dev: $(RUN)
	mkdir -p .dagster_home
	printf 'telemetry:\n  enabled: false\n' > .dagster_home/dagster.yaml
	PATH="$(CURDIR)/.venv/bin:$$PATH" DAGSTER_HOME="$(CURDIR)/.dagster_home" dagster dev -w workspace.yaml

test: $(DEV)
	CI_LANE_CLOUD=1 $(PYTHON) $(PYTEST)

lint: $(DEV)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# A live `dagster dev`, driven through Chromium, which must be on PATH.
test-live: $(DEV)
	$(PYTHON) -m pytest -q -m live tests/live

test-install: $(DEV)
	$(PYTHON) -m pytest -q -m install tests/install

test-dagster-shell: $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python 3.11)" .venvs/dagster-shell
	$(UV) pip install --quiet --compile-bytecode --python .venvs/dagster-shell -e '.[dagster-shell,test]'
	.venvs/dagster-shell/bin/python -c 'import dagster, dagster_shell; assert dagster.__version__ == "1.9.13"'
	.venvs/dagster-shell/bin/python $(PYTEST) tests/orchestration tests/runners/test_shell.py

# The example and our uses of Dagster's internals, on the last release of an older minor version:
# make test-dagster-1.11
test-dagster-1.%: $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python 3.11)" .venvs/dagster1.$*
	$(UV) pip install --quiet --python .venvs/dagster1.$* -e '.[test]' 'dagster==1.$*.*'
	.venvs/dagster1.$*/bin/python -m pytest -q tests/orchestration/test_compat.py \
	  tests/orchestration/test_example.py tests/orchestration/assets/test_checks.py

# The quick tests, less the cloud ones, on another Python: make test-python-3.10
# Wheels only, since users may have no compiler.
test-python-%: $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python $*)" .venvs/python$*
	$(UV) pip install $(PINNED) --only-binary :all: --python .venvs/python$* -e '.[test]'
	.venvs/python$*/bin/python $(PYTEST)

test-slow: $(DEV)
	CI_LANE_CLOUD=1 $(PYTHON) $(PYTEST) -m "slow and not postgres"

# Lanes that need servers or environments of their own are defined beside their tests.
include $(wildcard tests/*/lanes.mk)

test-starlake:
	@command -v "$$SL_STARLAKE_PATH" > /dev/null || { \
	  echo "Set SL_STARLAKE_PATH to the Starlake CLI: these tests run the real one." >&2; exit 1; }
	$(MAKE) $(DEV) $(AIRFLOW_ENVS)
	CI_LANE_CLOUD=1 $(PYTHON) -m pytest -m starlake --real-starlake

bench: $(DEV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venvs/dbt
	$(UV) pip install --quiet --compile-bytecode --python .venvs/dbt -r benchmarks/peers.txt
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venvs/sqlmesh
	$(UV) pip install --quiet --compile-bytecode --python .venvs/sqlmesh -r benchmarks/sqlmesh.txt
	$(PYTHON) -m benchmarks $(ARGS)

docs: $(DEV)
	$(PYTHON) docs/option_reference.py > docs/reference/options.md

constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.10 --no-annotate --no-header \
	  --extra dev --output-file constraints.txt pyproject.toml

$(UV):
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --constraint constraints.txt uv

$(RUN): pyproject.toml constraints.txt | $(UV)
	$(UV) pip install $(PINNED) --python .venv -e .
	touch $@

$(DEV): pyproject.toml constraints.txt | $(UV)
	$(UV) pip install $(PINNED) --python .venv -e '.[dev]'
	touch $@ $(RUN)
