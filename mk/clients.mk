# What the clients share. Each has its own targets in mk/client-LANG.mk.
#
#     make test-clients-live CLIENTS='go java' FORESTALL=target/release/forestall ARGS='--seed 7'

ifndef FORESTALL
BUILD_FORESTALL := cargo build --locked -p forestall
FORESTALL := $(or $(CARGO_TARGET_DIR),target)/debug/forestall
endif
override FORESTALL := $(abspath $(FORESTALL))

CLIENTS := $(patsubst mk/client-%.mk,%,$(wildcard mk/client-*.mk))
CONFORMANCE_NEEDS := clients-forestall client-python-driver $(CLIENTS:%=client-%-driver)
conformance = $(PYTHON_BIN)/python clients/conformance/$(1).py \
    '$(FORESTALL)' $(CLIENTS:%=.tools/clients/%/driver) $(ARGS)

.PHONY: test-clients test-clients-files test-clients-live test-clients-long clients-forestall

test: test-clients

test-clients: test-clients-files test-clients-live ## Every client's lints, tests, package and conformance

test-clients-files: $(CONFORMANCE_NEEDS) ## Every client's files and answers against Rust's
	$(call conformance,files)

test-clients-live: $(CONFORMANCE_NEEDS) ## Every id reader against the publisher, over faulty links
	$(call conformance,live)

test-clients-long: $(CONFORMANCE_NEEDS) ## A filter of over 2^32 bits, and ten minutes of faulty links
	$(call conformance,files) --huge
	$(call conformance,live) --seconds 600

clients-forestall:
	$(BUILD_FORESTALL)
