# The edge before real peers: an ACME authority, a conformance suite, a crowd, a browser.

H2SPEC := .tools/h2spec/h2spec

.PHONY: test-production test-ring test-takeovers

test: test-production test-ring

test-ring: ## The sockets on io_uring, which the system must allow
	cargo test --locked --workspace --lib --test streams --test edge -- --ignored ring:: sockets::

test-production: $(H2SPEC) ## Pebble, h2spec, systemd's socket activation, and 11,000 connections
	scripts/need pebble pebble
	scripts/need systemd-socket-activate systemd
	scripts/need curl curl
	PATH="$(CURDIR)/$(dir $(H2SPEC)):$$PATH" cargo test --locked --workspace --test edge --test serve --test takeover -- \
	    --ignored --nocapture production_

test-takeovers: ## 50 takeovers under load, and 50 whose new process is killed, on the release build or on FORESTALL_BIN
	test -n "$$FORESTALL_BIN" || cargo build --locked --release -p forestall
	FORESTALL_ROUNDS=50 FORESTALL_BIN="$$(realpath "$${FORESTALL_BIN:-$${CARGO_TARGET_DIR:-target}/release/forestall}")" \
	    cargo test --locked --workspace --test takeover -- --include-ignored --nocapture --test-threads 1 load:: failures::

$(H2SPEC):
	scripts/need go golang-go
	GOBIN=$(CURDIR)/$(@D) go install github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible
