# Coverage-guided fuzzing. `make test` lints the targets and runs their seeds, as part of the workspace.

FUZZ_SECONDS ?= 600
FUZZ_OUT := $(or $(CARGO_TARGET_DIR),target)

.PHONY: fuzz

fuzz: ## Fuzz each parser for ten minutes of CPU time; FUZZ="paths rules" and FUZZ_SECONDS=30 do less
	scripts/need c++ g++
	RUSTC_WORKSPACE_WRAPPER='$(CURDIR)/fuzz/instrument' \
	    cargo build --locked --workspace --example fuzz --features forestall-fuzz/libfuzzer
	scripts/fuzz '$(FUZZ_OUT)/debug/examples/fuzz' .tools/fuzz $(FUZZ_SECONDS) $(FUZZ)
