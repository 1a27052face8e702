# Deployments: their tests against MinIO, and their benchmarks.

BENCH_DEPLOY := cargo run --quiet --release --manifest-path bench/Cargo.toml -p bench-deploy --

.PHONY: test-deploy bench-deploy

test: test-deploy

test-deploy: ## The deployment tests, which `cargo test` runs on a folder, against a real MinIO
	scripts/with-minio cargo test --locked --workspace --test deployments --test deploy

bench-deploy: ## Path filters beside parsed trees; guessed paths; rules; a one-file deploy
	scripts/need node nodejs
	$(BENCH_DEPLOY) first-answer
	$(BENCH_DEPLOY) sites
	$(BENCH_DEPLOY) guesses
	$(BENCH_DEPLOY) routing
	scripts/with-minio $(BENCH_DEPLOY) change
