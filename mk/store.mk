# Tests and benchmarks of forestall-store that need more than `cargo test`.

STORE_BENCH := cargo run --quiet --release --manifest-path bench/Cargo.toml -p bench-store --
# Ten times the records, and a cache of a hundredth of their 464 MB.
STORE_LARGE := --records 4000000 --cache 4640KB
STORE_ROUNDS ?= 50

.PHONY: test-store-long test-store-miri bench-store bench-store-large

test-store-long: ## The store's random and power-cut tests, over many more seeds
	STORE_ROUNDS=$(STORE_ROUNDS) cargo test -p forestall-store --release

test-store-miri: ## Check the memtable's unsafe code under Miri
	rustup toolchain install nightly --profile minimal --component miri,rust-src --no-update
	cargo +nightly miri test -p forestall-store --lib memtable

bench-store: ## Time the store with filters on and off, and beside fjall and RocksDB
	scripts/need db_bench rocksdb-tools
	$(STORE_BENCH) filters
	$(STORE_BENCH) filters --one-table
	$(STORE_BENCH) peers

bench-store-large: ## The same with ten times the records, and an index of 10 million keys
	scripts/need db_bench rocksdb-tools
	$(STORE_BENCH) filters $(STORE_LARGE)
	$(STORE_BENCH) filters --one-table $(STORE_LARGE)
	$(STORE_BENCH) peers $(STORE_LARGE)
	$(STORE_BENCH) index
