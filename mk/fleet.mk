# A fleet on a real NATS.

# Debian keeps nats-server in a folder that is not on an ordinary user's PATH.
WITH_NATS := PATH="$$PATH:/usr/sbin"

.PHONY: test-fleet bench-fleet need-nats

test: test-fleet

test-fleet: need-nats ## Three edges and NATS, killed and restarted; FORESTALL_ROUNDS=100 is longer
	$(WITH_NATS) cargo test --locked --workspace --test fleet -- --ignored --test-threads 4 $(ARGS)

bench-fleet: bench-binary need-nats ## What a purge costs as a fleet grows to a thousand edges
	$(WITH_NATS) $(BENCH_HTTP) fleet $(ARGS)

need-nats:
	scripts/need nats-server nats-server
	scripts/need openssl openssl
