PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/pip install --quiet --constraint constraints.txt
OLDEST_BINDINGS = 24.0.20
FLEET_MARKS ?=
# The real-pool tests whose outcome depends on the version of the daemons, and of the bindings.
ON_25 = ladders main_job evictions autopsy contract logs doctor gpus_and_disk saved_ads
ALSO_ON_25 = tests/real_pool/test_why_idle.py::test_a_users_own_limit_on_the_schedd_is_named \
	tests/real_pool/test_signing_in.py::test_a_caller_is_never_answered_as_the_one_before_or_as_the_controller
ON_OLDEST = contract doctor resubmit signing_in

.PHONY: install dev demo test test-long test-25 test-oldest-bindings test-fleet test-faults test-cgroup2 lint lint-ansible bench

install: $(VENV)/.installed
dev: $(VENV)/.dev

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "htmedic needs Python 3.11 or later; set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.fleet: $(VENV)/.dev
	$(INSTALL) --editable '.[dev,fleet]'
	touch $@

demo: install
	@$(BIN)/htmedic demo $(ARGS)

test: dev
	$(BIN)/pytest $(if $(ARGS),$(ARGS),--numprocesses 3 --dist loadfile)

test-long: dev
	$(BIN)/pytest -m long $(or $(ARGS),--numprocesses 2 --dist loadfile)

test-25: dev
	SUITE=forky $(BIN)/pytest --numprocesses 2 --dist loadfile $(or $(ARGS),$(ON_25:%=tests/real_pool/test_%.py) $(ALSO_ON_25))

$(VENV)/oldest-bindings: $(VENV)/.dev
	$(BIN)/pip install --quiet --upgrade --no-deps --only-binary :all: --target $@ htcondor==$(OLDEST_BINDINGS)
	touch $@

test-oldest-bindings: $(VENV)/oldest-bindings
	PYTHONPATH=$(abspath $<) $(BIN)/pytest --numprocesses 2 --dist loadfile $(or $(ARGS),$(ON_OLDEST:%=tests/real_pool/test_%.py))

test-fleet: $(VENV)/.fleet
	$(BIN)/pytest tests/fleet -m '$(FLEET_MARKS)' $(ARGS)

test-faults: dev
	HTMEDIC_FAULTS=all $(BIN)/pytest tests/faults $(ARGS)

test-cgroup2: dev
	$(BIN)/pytest tests/cgroup2 $(ARGS)

lint-ansible: $(VENV)/.fleet
	cd ansible && PATH="$(abspath $(BIN)):$$PATH" LC_ALL=C.UTF-8 ansible-lint --offline --profile production

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)
