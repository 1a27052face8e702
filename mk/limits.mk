# Every row of docs/limits.md, just under and far over. `cargo test` runs the quick ones.

.PHONY: test-limits

test-limits: need-nats ## Try every limit on the release build, or on FORESTALL_BIN
	test -n "$$FORESTALL_BIN" || cargo build --locked --release -p forestall
	$(WITH_NATS) FORESTALL_BIN="$$(realpath "$${FORESTALL_BIN:-$${CARGO_TARGET_DIR:-target}/release/forestall}")" \
	    cargo test --locked --workspace --test limits -- --include-ignored --test-threads 4 $(ARGS)
