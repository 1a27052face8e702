# The edge's spans in the OpenTelemetry Collector's receiver, beside those of a traced Python origin.

TRACES_TESTS := tests/traces
TRACES_TOOLS := $(CURDIR)/.tools/traces

.PHONY: test-traces

test-traces: $(TRACES_TOOLS)/collector $(TRACES_TOOLS)/venv/installed $(BROWSER_MODULES) ## Send spans to a real OTLP receiver, and see them join a traced origin's
	$(TRACES_TOOLS)/venv/bin/ruff check --no-cache --line-length 100 $(TRACES_TESTS)
	$(TRACES_TOOLS)/venv/bin/ruff format --no-cache --line-length 100 --check $(TRACES_TESTS)
	$(TRACES_TOOLS)/venv/bin/mypy --strict --cache-dir $(TRACES_TOOLS)/cache $(TRACES_TESTS)
	$(BROWSER_TESTS)/node_modules/.bin/eslint --config $(BROWSER_TESTS)/eslint.config.js $(TRACES_TESTS)
	cargo build --locked -p forestall
	TOOLS=$(TRACES_TOOLS) FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" node --test $(TRACES_TESTS)/traces.test.js

$(TRACES_TOOLS)/collector: $(wildcard $(TRACES_TESTS)/collector/*) | client-go-tools
	go -C $(TRACES_TESTS)/collector build -o $@ .

$(TRACES_TOOLS)/venv/installed: $(TRACES_TESTS)/requirements.txt
	scripts/need python3 python3
	python3 -c 'import ensurepip' 2>/dev/null || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@
