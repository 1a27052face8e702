# The status page, the reports and a served site in Chromium, and the monitoring examples.

BROWSER_TESTS := tests/browser
BROWSER_MODULES := $(BROWSER_TESTS)/node_modules/.package-lock.json

.PHONY: test-browser

test: test-browser

test-browser: need-nats $(BROWSER_MODULES) ## Open the status page and the reports in Chromium; run the dashboard and the alerts in Prometheus
	scripts/need "$${CHROMIUM:-chromium}" chromium
	scripts/need promtool prometheus
	scripts/need prometheus prometheus
	$(BROWSER_TESTS)/node_modules/.bin/eslint --config $(BROWSER_TESTS)/eslint.config.js $(BROWSER_TESTS) crates/edge/src/admin/page
	$(BROWSER_TESTS)/node_modules/.bin/tsc --project $(BROWSER_TESTS)
	cargo build --locked -p forestall
	$(WITH_NATS) FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" node --test $(BROWSER_TESTS)/*.test.js

$(BROWSER_MODULES): $(BROWSER_TESTS)/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $(BROWSER_TESTS) && npm ci --ignore-scripts --no-audit --no-fund
