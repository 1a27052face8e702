# The manual: its generated reference, and the tests that follow its pages.

MANUAL_TOOLS := .tools/manual
MANUAL_TESTS := $(MANUAL_TOOLS)/bin/pytest --quiet
MANUAL_CODE := tests/manual packaging

.PHONY: reference test-docs need-reader

test: test-docs

reference: ## Rewrite docs/reference from the code
	FORESTALL_REWRITE=1 cargo test --locked --workspace --bin forestall reference::

test-docs: need-reader need-nats ## Run the manual's commands and configurations, and follow its links
	$(MANUAL_TOOLS)/bin/ruff check --no-cache --config tests/manual/pyproject.toml $(MANUAL_CODE)
	$(MANUAL_TOOLS)/bin/ruff format --no-cache --config tests/manual/pyproject.toml --check $(MANUAL_CODE)
	$(MANUAL_TOOLS)/bin/mypy --strict --cache-dir $(MANUAL_TOOLS)/cache $(MANUAL_CODE)
	scripts/need jq jq
	scripts/need /usr/share/doc/python3.11/html python3.11-doc
	scripts/need pg_ctlcluster postgresql
	scripts/with-minio true
	cargo build --locked -p forestall
	FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" $(MANUAL_TESTS) \
	    tests/manual/test_links.py tests/manual/test_pages.py $(ARGS)

# A page is followed with no network, so what it needs is installed first.
need-reader: $(MANUAL_TOOLS)/installed
	scripts/need unshare util-linux
	scripts/need mount mount
	scripts/need curl curl
	scripts/need openssl openssl

$(MANUAL_TOOLS)/installed: mk/docs.mk
	scripts/need python3 python3
	python3 -c 'import ensurepip' || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check \
	    'markdown-it-py==4.*' 'mypy==2.5.0' 'pytest==9.2.0' 'ruff==0.17.8'
	touch $@
