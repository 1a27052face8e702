# Tests, benchmarks and the example of id filters.

IDS_LINT := .tools/ids-lint
IDS_TEST := cargo test --locked -p forestall-publisher --test publisher --
POSTGRES_TESTS := scripts/with-postgres scripts/with-pgbouncer $(IDS_TEST) --ignored --test-threads 4 postgres
# Outside the checkout, which the server's user may not be able to reach.
POSTGRES_18 := /var/tmp/forestall-postgres-18
BENCH_IDS := cargo run --release --manifest-path bench/Cargo.toml -p bench-ids --

.PHONY: test-ids test-ids-postgres test-ids-mariadb test-ids-cassandra test-ids-example test-ids-long
.PHONY: example-ids bench-ids bench-ids-large

test: test-ids

test-ids: test-ids-postgres test-ids-mariadb test-ids-cassandra test-ids-example ## Id filters on real PostgreSQL, MariaDB and Cassandra

test-ids-postgres: $(POSTGRES_18)/bin/initdb
	$(IDS_TEST) --list >/dev/null
	$(POSTGRES_TESTS)
	TEST_POSTGRES_BIN=$(POSTGRES_18)/bin $(POSTGRES_TESTS)

test-ids-mariadb:
	$(IDS_TEST) --list >/dev/null
	scripts/with-mariadb $(IDS_TEST) --ignored mysql

test-ids-cassandra:
	$(IDS_TEST) --list >/dev/null
	scripts/with-cassandra $(IDS_TEST) --ignored cassandra::

test-ids-example: $(IDS_LINT)/installed example-ids
	$(IDS_LINT)/bin/ruff check --no-cache --line-length 100 examples
	$(IDS_LINT)/bin/ruff format --no-cache --line-length 100 --check examples
	$(IDS_LINT)/bin/mypy --strict --cache-dir $(IDS_LINT)/cache examples

test-ids-long: ## 10,000 simulated runs of the id protocol, and 100,000 creates through two edges
	FORESTALL_SEED=0 FORESTALL_RUNS=10000 cargo test --release -p forestall-publisher --test simulation -- --nocapture
	cargo test --release -p forestall --test ids -- --ignored --nocapture

example-ids: ## Start a small API, a publisher and an edge, and show the requests saved
	scripts/need python3 python3
	cargo build --locked -p forestall
	python3 examples/ids/demo.py "$${CARGO_TARGET_DIR:-target}/debug/forestall" $(ARGS)

bench-ids: bench-binary ## The requests that an id filter keeps from an API on Cassandra
	$(BENCH_IDS) --help >/dev/null
	TEST_CASSANDRA_HEAP=2g scripts/with-cassandra $(BENCH_IDS) saved $(ARGS)

bench-ids-large: bench-binary ## Memory at 50 million ids, and a refusal's CPU beside a hit's
	$(BENCH_IDS) large $(ARGS)

$(POSTGRES_18)/bin/initdb:
	micromamba create --quiet --yes --prefix $(POSTGRES_18) --override-channels -c conda-forge postgresql=18

$(IDS_LINT)/installed:
	scripts/need python3 python3
	python3 -c 'import ensurepip' 2>/dev/null || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(IDS_LINT)
	$(IDS_LINT)/bin/pip install --quiet 'mypy==2.5.0' 'ruff==0.17.8'
	touch $@
