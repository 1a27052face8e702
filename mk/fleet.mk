# A fleet on a real NATS, and with a real ACME authority.

# Debian keeps nats-server in a folder that is not on an ordinary user's PATH.
WITH_NATS := PATH="$$PATH:/usr/sbin"

# Debian's releases have neither a default limit on consumers nor renewal information.
NATS_VERSION := 2.15.4
PEBBLE_VERSION := 2.10.3
CURRENT_NATS := .tools/nats-$(NATS_VERSION)/nats-server
CURRENT_PEBBLE := .tools/pebble-$(PEBBLE_VERSION)/pebble
FLEET_TESTS := cargo test --locked --workspace --test fleet -- --ignored --test-threads 4

.PHONY: test-fleet test-fleet-cluster test-fleet-acme bench-fleet need-nats

test: test-fleet

test-fleet: need-nats ## Three edges and NATS, killed and restarted; FORESTALL_ROUNDS=100 is longer
	$(WITH_NATS) $(FLEET_TESTS) --skip ::current_ $(ARGS)

test-fleet-cluster: $(CURRENT_NATS) ## The same and more, on three nodes of a current NATS
	scripts/need openssl openssl
	PATH="$(CURDIR)/$(<D):$$PATH" FORESTALL_NATS_NODES=3 $(FLEET_TESTS) $(ARGS)

test-fleet-acme: $(CURRENT_PEBBLE) ## Three edges share certificates from Pebble, in a folder and in MinIO
	PATH="$(CURDIR)/$(<D):$$PATH" scripts/with-minio \
	    cargo test --locked --workspace --test edge -- --ignored --test-threads 4 acme::shared:: $(ARGS)

bench-fleet: bench-binary need-nats ## What a purge costs as a fleet grows to a thousand edges
	$(WITH_NATS) $(BENCH_HTTP) fleet $(ARGS)

need-nats:
	scripts/need nats-server nats-server
	scripts/need openssl openssl

# These need Go 1.21 or later, which fetches the newer Go that they are written for.
$(CURRENT_NATS):
	scripts/need go golang-go
	GOTOOLCHAIN=auto GOBIN=$(CURDIR)/$(@D) go install github.com/nats-io/nats-server/v2@v$(NATS_VERSION)

$(CURRENT_PEBBLE):
	scripts/need go golang-go
	GOTOOLCHAIN=auto GOBIN=$(CURDIR)/$(@D) go install github.com/letsencrypt/pebble/v2/cmd/pebble@v$(PEBBLE_VERSION)
