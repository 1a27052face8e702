# A fleet on a real NATS, the status page in Chromium, and the monitoring examples.

STATUS := tests/status
STATUS_MODULES := $(STATUS)/node_modules/.package-lock.json
# Debian keeps nats-server in a folder that is not on an ordinary user's PATH.
WITH_NATS := PATH="$$PATH:/usr/sbin"

.PHONY: test-fleet test-status bench-fleet need-nats

test: test-fleet test-status

test-fleet: need-nats ## Three edges and NATS, killed and restarted; FORESTALL_ROUNDS=100 is longer
	$(WITH_NATS) cargo test --locked --workspace --test fleet -- --ignored --test-threads 4 $(ARGS)

test-status: need-nats $(STATUS_MODULES) ## Drive the status page in Chromium; check the dashboard and the alerts
	scripts/need "$${CHROMIUM:-chromium}" chromium
	scripts/need promtool prometheus
	$(STATUS)/node_modules/.bin/eslint --config $(STATUS)/eslint.config.js $(STATUS) crates/edge/src/admin/page
	$(STATUS)/node_modules/.bin/tsc --project $(STATUS)
	cargo build --locked -p forestall
	$(WITH_NATS) FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" node --test $(STATUS)/*.test.js

bench-fleet: bench-binary need-nats ## What a purge costs as a fleet grows to a thousand edges
	$(WITH_NATS) $(BENCH_HTTP) fleet $(ARGS)

need-nats:
	scripts/need nats-server nats-server
	scripts/need openssl openssl

$(STATUS_MODULES): $(STATUS)/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $(STATUS) && npm ci --ignore-scripts --no-audit --no-fund
