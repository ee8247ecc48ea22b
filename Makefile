PYTHON ?= python3
VENV ?= .venv
# Many tests wait on leases and child processes, so more of them than cores can run at once.
JOBS ?= 4
QUICK_FLEET_TESTS := tests/test_celery_assumptions.py tests/cli/test_fleet_runs.py \
	tests/store/test_sentinels.py
# These check the benchmarks, the random tests, and the upgrade from the last release.
TOOL_TESTS := tests/benchmarks tests/release tests/scheduler/test_mutants.py

CELERY ?= 5.5
TESTS ?= tests/faults
CELERY_VENV := .venv-celery-$(CELERY)-$(notdir $(PYTHON))

INSTALL := $(VENV)/bin/python -m pip install --quiet --constraint constraints.txt
export PATH := $(abspath $(VENV))/bin:$(PATH)
# The tests' tools are compiled as they are imported, since most of their modules never are.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tools test-celery check install programs bytecode constraints keywords clean

demo: $(VENV)/.installed
	$(VENV)/bin/dagexec run examples/release/release.yaml

# Installing leaves a core idle, which the older Celery's tests use. tests/conftest.py makes the
# groups of the others, and orders them.
test:
ifdef PYTEST_ARGS
	$(MAKE) install check
	$(VENV)/bin/pytest $(PYTEST_ARGS)
else
	$(MAKE) --jobs=3 install check bytecode test-celery TESTS='$(QUICK_FLEET_TESTS)' JOBS=2
	$(VENV)/bin/pytest -n $(JOBS) --dist loadgroup --no-loadscope-reorder \
		$(addprefix --ignore=,$(TOOL_TESTS))
endif

test-tools: install bytecode
	$(VENV)/bin/pytest -n 2 --dist loadfile $(TOOL_TESTS)

# Runs TESTS beside one minor release of Celery, and the kombu and redis-py that it resolves to.
test-celery: $(CELERY_VENV)/.installed programs
	$(CELERY_VENV)/bin/python -m pip freeze | grep -E '^(celery|kombu|redis)=='
	PATH=$(abspath $(CELERY_VENV))/bin:$$PATH pytest -n $(JOBS) --dist loadfile $(TESTS)

check: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

install: $(VENV)/.installed-dev programs

programs:
	sh scripts/install-system-packages.sh

# Or each of the tests' parallel processes would compile all this.
bytecode: $(VENV)/.installed-dev
	$(VENV)/bin/python -m compileall -q dagexec tests benchmarks
	$(VENV)/bin/pytest --collect-only >/dev/null || true

# Keeps the versions that still fit. `make constraints UPGRADE=--upgrade` takes the newest.
constraints: $(VENV)/.installed
	$(VENV)/bin/python -m pip install --quiet uv
	printf 'pip\nhatchling\n' | $(VENV)/bin/uv pip compile - pyproject.toml --all-extras --group dev \
		--universal --python-version 3.11 --no-annotate --custom-compile-command 'make constraints' \
		--quiet --output-file constraints.txt $(UPGRADE)

keywords: $(VENV)/.installed
	$(VENV)/bin/python scripts/keywords.py > dagexec/authoring/keywords.py

clean:
	rm -rf $(VENV) .venv-celery-* dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'dagexec needs Python 3.11 or later; try: make PYTHON=python3.12' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) --editable .
	@touch $@

# The pip that comes with Python 3.11 does not know --group.
$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) pip
	$(INSTALL) --no-compile --editable '.[notify,otel,server,testing]' --group dev
	@touch $@

# Unpinned are the packages whose versions `celery[redis]` chooses.
$(CELERY_VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(CELERY_VENV)
	grep -vE '^(celery|kombu|packaging|redis)==' constraints.txt > $(CELERY_VENV)/constraints.txt
	$(CELERY_VENV)/bin/python -m pip install --quiet --constraint $(CELERY_VENV)/constraints.txt \
		--no-compile 'celery[redis]==$(CELERY).*' --editable '.[server]' \
		httpx hypothesis pytest pytest-timeout pytest-xdist
	@touch $@
