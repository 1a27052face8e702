# Deployments: their tests against MinIO, and their benchmarks.

BENCH_DEPLOY := cargo run --quiet --release --manifest-path bench/Cargo.toml -p bench-deploy --
DEPLOY_TESTS := cargo test --locked --workspace --test deployments --test deploy

.PHONY: test-deploy test-deploy-emulators bench-deploy

test: test-deploy

test-deploy: ## The deployment tests, which `cargo test` runs on a folder, against a real MinIO
	scripts/with-minio $(DEPLOY_TESTS)

# fake-gcs-server takes no upload in parts, which the one test that is left out needs.
test-deploy-emulators: ## The same against emulators of Azure and Google Cloud Storage; needs npm and Go
	scripts/with-emulator az $(DEPLOY_TESTS)
	cd crates/forestall/tests/deploy/gcs && test -z "$$(gofmt -l .)" && go vet .
	scripts/with-emulator gs $(DEPLOY_TESTS) -- --skip small_and_large_files

bench-deploy: ## Path filters beside parsed trees; guessed paths; rules; a one-file deploy
	scripts/need node nodejs
	$(BENCH_DEPLOY) first-answer
	$(BENCH_DEPLOY) sites
	$(BENCH_DEPLOY) guesses
	$(BENCH_DEPLOY) routing
	scripts/with-minio $(BENCH_DEPLOY) change
