# `make help` lists the targets. Each part of the project keeps its own in mk/.

HTTP_CACHE := tests/http-cache
NODE_MODULES := $(HTTP_CACHE)/node_modules/.package-lock.json

.DEFAULT_GOAL := help
.PHONY: help test tools lint test-rust test-http-cache test-long

help: ## List the targets
	@grep -h '^[a-z-]*:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /:/' | sort | awk -F: '{ printf "%-20s %s\n", $$1, $$2 }'

test: tools lint test-rust test-http-cache test-guava test-bench ## Lint everything, and run every test but the long ones

tools:
	scripts/need cc build-essential
	cargo fmt --version || rustup component add rustfmt
	cargo clippy --version || rustup component add clippy

lint: $(NODE_MODULES) ## rustfmt, clippy, the documentation build, ESLint and ShellCheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --no-deps
	cd $(HTTP_CACHE) && npx --no-install eslint .
	scripts/need shellcheck shellcheck
	shellcheck .ci/run scripts/* fuzz/instrument

test-rust: ## The tests that need no other program
	cargo test --locked --workspace --no-fail-fast

test-http-cache: $(NODE_MODULES) ## The public HTTP cache suite; ARGS=--update rewrites its pass list
	cargo build --locked -p forestall
	node $(HTTP_CACHE)/run.js "$${CARGO_TARGET_DIR:-target}/debug/forestall" $(ARGS)

test-long: ## The cache's model test at length, and two million URLs against the memory cap
	FORESTALL_ROUNDS=5000 cargo test -p forestall-edge --test edge model
	cargo test --release -p forestall --test serve -- --ignored --nocapture memory::

$(NODE_MODULES): $(HTTP_CACHE)/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $(HTTP_CACHE) && npm ci --ignore-scripts --no-audit --no-fund

include mk/*.mk
