# What the clients share. Each has its own targets in mk/client-LANG.mk.

ifndef FORESTALL
BUILD_FORESTALL := cargo build --locked -p forestall
FORESTALL := $(or $(CARGO_TARGET_DIR),target)/debug/forestall
endif
override FORESTALL := $(abspath $(FORESTALL))

.PHONY: test-clients clients-forestall

test: test-clients

test-clients: ## Every client's lints, tests and package, and the runs that they share

clients-forestall:
	$(BUILD_FORESTALL)
