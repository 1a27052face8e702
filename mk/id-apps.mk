# Id filters in front of real Django REST framework and FastAPI applications.

ID_APPS := .tools/id-apps

.PHONY: test-id-apps lint-id-apps

test-ids: lint-id-apps

lint-id-apps: .tools/ids-lint/installed
	.tools/ids-lint/bin/ruff check --no-cache --line-length 100 tests/id-apps
	.tools/ids-lint/bin/ruff format --no-cache --line-length 100 --check tests/id-apps

test-id-apps: $(ID_APPS)/installed bench-binary ## Write through one edge and read through another, in Django and FastAPI
	scripts/with-postgres $(ID_APPS)/bin/python tests/id-apps/run.py target/release/forestall $(ARGS)

$(ID_APPS)/installed: tests/id-apps/requirements.txt
	scripts/need python3 python3
	python3 -c 'import ensurepip' 2>/dev/null || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(ID_APPS)
	$(ID_APPS)/bin/pip install --quiet -r $<
	touch $@
