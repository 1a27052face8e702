# The edge before real peers: an ACME authority, a conformance suite, a crowd, a browser.

H2SPEC := .tools/h2spec/h2spec

.PHONY: test-production test-ring

test: test-production test-ring

test-ring: ## The sockets on io_uring, which the system must allow
	cargo test --locked --workspace --lib --test streams --test edge -- --ignored ring:: sockets::

test-production: $(H2SPEC) ## Pebble, h2spec, systemd's socket activation, and 11,000 connections
	scripts/need pebble pebble
	scripts/need systemd-socket-activate systemd
	PATH="$(CURDIR)/$(dir $(H2SPEC)):$$PATH" cargo test --locked --workspace --test edge --test serve -- \
	    --ignored --nocapture production_

$(H2SPEC):
	scripts/need go golang-go
	GOBIN=$(CURDIR)/$(@D) go install github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible
