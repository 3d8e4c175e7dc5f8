PYTHON ?= python3

.PHONY: quickstart test test-quick lint

quickstart: .venv/installed
	@out=$$(n=1; while [ -e runs/quickstart_$$n ]; do n=$$((n + 1)); done; echo runs/quickstart_$$n); \
	.venv/bin/tfq train --algo dqn --env CartPole-v1 --out $$out && .venv/bin/tfq evaluate $$out/export --episodes 100

test: .venv-dev/installed
	.venv-dev/bin/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test-quick: .venv-dev/installed
	.venv-dev/bin/pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m quick

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-dev/installed: setup.cfg
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install --quiet --editable ".[dev]"
	touch $@
