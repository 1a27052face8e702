# The disk tier. Options for its benchmarks go in ARGS: make bench-disk ARGS='--objects 50000'

.PHONY: test-disk test-kills bench-disk bench-disk-memory bench-disk-scan

test: test-disk

test-disk: ## The disk tier on a file system that fills up; needs Linux's user namespaces
	scripts/need unshare util-linux
	cargo test --locked --workspace --test serve -- --ignored disk::

test-kills: ## 200 rounds of kill -9 under load, on the release build
	FORESTALL_ROUNDS=200 cargo test --release -p forestall --test serve -- --nocapture kills::

bench-disk: bench-binary ## Bytes written, fills a second and CPU per disk hit, beside nginx
	$(BENCH_HTTP) disk peer $(ARGS)

bench-disk-memory: bench-binary ## Memory for each of ten million objects on disk
	$(BENCH_HTTP) disk memory $(ARGS)

bench-disk-scan: bench-binary ## What a million one-hit URLs write, and cost a hot set
	$(BENCH_HTTP) disk scan $(ARGS)
