PYTHON ?= python3

.PHONY: quickstart test test-slow test-pandas-2 lint docs reference protos

quickstart: .venv/installed
	@out=$$(n=1; while [ -e runs/quickstart_$$n ]; do n=$$((n + 1)); done; echo runs/quickstart_$$n); \
	.venv/bin/tfq train --env CartPole-v1 --time 30s --out $$out && .venv/bin/tfq evaluate $$out/export --episodes 100

test: .venv-dev/installed
	.venv-dev/bin/pytest -q -n 2 --dist loadfile -m "not slow"

test-slow: .venv-dev/installed
	.venv-dev/bin/pytest -q -n 2 --dist loadfile -m slow

# Its frames reach Arrow in another way than those of pandas 3, which the other tests get.
test-pandas-2: .venv-dev/installed .venv-dev/pandas-2/installed
	PYTHONPATH=$(CURDIR)/.venv-dev/pandas-2 .venv-dev/bin/python -c "import pandas; assert pandas.__version__[:2] == '2.'"
	PYTHONPATH=$(CURDIR)/.venv-dev/pandas-2 .venv-dev/bin/pytest -q tests/datasets/test_tables.py tests/datasets/test_typed_values.py

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

docs: .venv-dev/installed
	.venv-dev/bin/python tools/reference.py --check
	NO_MKDOCS_2_WARNING=1 .venv-dev/bin/mkdocs build --strict

reference: .venv-dev/installed
	.venv-dev/bin/python tools/reference.py

# The compiler has an environment of its own, since it pins the versions of grpcio and protobuf.
protos: .venv-protoc/installed
	.venv-protoc/bin/python -m grpc_tools.protoc --proto_path=tfq/policies/backends --include_imports \
		--descriptor_set_out=tfq/policies/backends/serving.binpb serving.proto

.venv-protoc/installed:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet grpcio-tools
	touch $@

.venv/installed: setup.cfg
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable .
	touch $@

.venv-dev/installed: setup.cfg
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install --quiet --editable ".[dev]"
	touch $@

.venv-dev/pandas-2/installed: | .venv-dev/installed
	.venv-dev/bin/python -m pip install --quiet --no-deps --upgrade --target $(@D) "pandas>=2,<3" pytz
	touch $@
