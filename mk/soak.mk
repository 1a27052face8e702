# The soak. Options go in ARGS: make soak ARGS='--duration 10m --seed 7 --rate 400'

SOAK_BINARY ?= $(or $(CARGO_TARGET_DIR),target)/release/forestall
SOAK_LOGS ?= target/soak
SOAK := --manifest-path bench/Cargo.toml -p bench-soak

.PHONY: soak test-soak

test: test-soak

soak: $(if $(filter file,$(origin SOAK_BINARY)),bench-binary) ## An hour of checked traffic while everything fails; SOAK_BINARY tests another build
	cargo build --locked --profile soak $(SOAK)
	scripts/with-postgres scripts/with-minio \
	    $(or $(CARGO_TARGET_DIR),bench/target)/soak/bench-soak --binary $(SOAK_BINARY) --logs $(SOAK_LOGS) $(ARGS)

test-soak: ## That the soak's oracle finds planted faults
	cargo test --locked $(SOAK)
