# Deployments: their tests against MinIO, and their benchmarks.

BENCH_DEPLOY := cargo run --quiet --release --manifest-path bench/Cargo.toml -p bench-deploy --
DEPLOY_TESTS := cargo test --locked --workspace --test deployments --test deploy

.PHONY: test-deploy test-deploy-emulators bench-deploy bench-deploy-scale lint-deploy

test: test-deploy
lint: lint-deploy

lint-deploy: .tools/ids-lint/installed
	$(IDS_LINT)/bin/ruff check --no-cache --line-length 100 bench/deploy
	$(IDS_LINT)/bin/ruff format --no-cache --line-length 100 --check bench/deploy
	$(IDS_LINT)/bin/mypy --strict --cache-dir $(IDS_LINT)/cache bench/deploy/scale.py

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

bench-deploy-scale: ## 200,000 files, deployed by two release builds: BEFORE=PATH AFTER=PATH
	scripts/need python3 python3
	python3 bench/deploy/scale.py $(BEFORE) $(AFTER) $(ARGS)
