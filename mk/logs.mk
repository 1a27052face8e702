# The browser test of the reports, and the benchmarks of analyze.

REPORTS := tests/reports
REPORTS_MODULES := $(REPORTS)/node_modules/.package-lock.json
DUCKDB := .tools/duckdb/duckdb_cli/duckdb
BENCH_ANALYZE := cargo run --release --manifest-path bench/Cargo.toml -p bench-analyze --

.PHONY: test-reports bench-analyze bench-analyze-memory

test: test-reports

test-reports: $(REPORTS_MODULES) ## Open the pages of analyze, simulate and replay in Chromium
	scripts/need "$${CHROMIUM:-chromium}" chromium
	cd $(REPORTS) && npx --no-install eslint .
	cargo build --locked -p forestall
	FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" node --test $(REPORTS)/reports.test.js

bench-analyze: bench-binary $(DUCKDB) ## Time analyze beside DuckDB on a 500 MB log
	scripts/need /usr/bin/time time
	$(BENCH_ANALYZE) $(ARGS) speed $(DUCKDB)

bench-analyze-memory: bench-binary ## Count 15 million distinct URLs in 256 MiB
	scripts/need /usr/bin/time time
	$(BENCH_ANALYZE) $(ARGS) memory

$(REPORTS_MODULES): $(REPORTS)/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $(REPORTS) && npm ci --ignore-scripts --no-audit --no-fund

$(DUCKDB):
	scripts/need pip3 python3-pip
	pip3 install --quiet --target .tools/duckdb duckdb-cli==2.0.1
	chmod +x $@
