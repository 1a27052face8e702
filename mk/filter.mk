# Tests and benchmarks of forestall-filter that need more than `cargo test`.

GUAVA_PEER := crates/filter/tests/guava
GUAVA_DIR := $(CURDIR)/.tools/guava
GUAVA_TEST := GUAVA_CLASS_PATH='$(GUAVA_DIR):$(GUAVA_DIR)/lib/*' cargo test -p forestall-filter --test guava

.PHONY: test-guava test-filter-long test-filter-neon bench-filter

test-guava: .tools/guava/Peer.class ## Compare filter files with real Guava's
	$(GUAVA_TEST) -- --ignored --skip huge_

test-filter-long: .tools/guava/Peer.class ## Filters of up to 10 million keys, and of over 2^32 bits
	cargo test -p forestall-filter --release --test rates -- --ignored --nocapture --test-threads 1
	$(GUAVA_TEST) --release -- --ignored huge_

test-filter-neon: ## Run the split-block filter's NEON code under emulation
	scripts/need qemu-aarch64 qemu-user
	scripts/need aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu
	scripts/need /usr/aarch64-linux-gnu/lib/crt1.o libc6-dev-arm64-cross
	rustup target add aarch64-unknown-linux-gnu
	cargo clippy -p forestall-filter --target aarch64-unknown-linux-gnu -- -D warnings
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
	cargo test -p forestall-filter --target aarch64-unknown-linux-gnu --test split_block --test vectors

bench-filter: ## Time the filters beside fastbloom
	cargo run --release --manifest-path bench/Cargo.toml -p bench-filter

# javac's own lints are the linter.
.tools/guava/Peer.class: $(GUAVA_PEER)/Peer.java $(GUAVA_PEER)/pom.xml
	scripts/need javac default-jdk-headless
	scripts/need mvn maven
	rm -rf '$(GUAVA_DIR)'
	mvn --batch-mode --quiet -f $(GUAVA_PEER)/pom.xml dependency:copy-dependencies \
	    -DoutputDirectory='$(GUAVA_DIR)/lib'
	javac -Xlint:all -Werror -cp '$(GUAVA_DIR)/lib/*' -d '$(GUAVA_DIR)' $<
