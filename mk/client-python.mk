# The Python client. Its environment also runs clients/conformance.

PYTHON_TOOLS := .tools/clients/python
PYTHON_BIN := $(PYTHON_TOOLS)/venv/bin
PYTHON_CODE := clients/python clients/conformance bench/clients/python

.PHONY: client-python-driver test-client-python test-client-python-package bench-client-python

test-clients: test-client-python test-client-python-package

client-python-driver: $(PYTHON_TOOLS)/driver

test-client-python: $(PYTHON_TOOLS)/installed clients-forestall ## The Python client's lints and tests
	$(PYTHON_BIN)/ruff check --no-cache $(PYTHON_CODE)
	$(PYTHON_BIN)/ruff format --no-cache --check $(PYTHON_CODE)
	$(PYTHON_BIN)/mypy --config-file clients/python/pyproject.toml \
	    --cache-dir $(PYTHON_TOOLS)/mypy $(PYTHON_CODE)
	FORESTALL='$(FORESTALL)' $(PYTHON_BIN)/pytest --quiet -p no:cacheprovider clients/python

test-client-python-package: $(PYTHON_TOOLS)/installed clients-forestall
	FORESTALL='$(FORESTALL)' $(PYTHON_BIN)/pytest --quiet -p no:cacheprovider \
	    clients/python/tests/package.py

bench-client-python: $(PYTHON_TOOLS)/peers-installed ## Python's lookups beside pybloom-live and rbloom
	$(PYTHON_BIN)/python bench/clients/python/lookups.py

$(PYTHON_TOOLS)/driver: $(PYTHON_TOOLS)/installed
	printf '#!/bin/sh\nexec "%s" "%s" "$$@"\n' \
	    '$(CURDIR)/$(PYTHON_BIN)/python' '$(CURDIR)/clients/python/driver.py' >$@
	chmod +x $@

$(PYTHON_TOOLS)/installed: clients/python/pyproject.toml mk/client-python.mk
	scripts/need python3 python3
	python3 -c 'import ensurepip' 2>/dev/null || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(PYTHON_TOOLS)/venv
	$(PYTHON_BIN)/pip install --quiet --disable-pip-version-check --editable clients/python \
	    'build==1.6.1' 'flit-core==4.2.0' 'mypy==2.5.0' 'pytest==9.2.0' 'ruff==0.17.8' \
	    'trustme==1.2.1'
	touch $@

$(PYTHON_TOOLS)/peers-installed: $(PYTHON_TOOLS)/installed
	$(PYTHON_BIN)/pip install --quiet --disable-pip-version-check 'pybloom-live==4.0.0' 'rbloom==1.5.4'
	touch $@
