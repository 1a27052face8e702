# The Go client.

GO_CLIENT := clients/go
GO_BENCH := bench/clients/go
GO_TOOLS := $(CURDIR)/.tools/clients/go
STATICCHECK_VERSION := v0.8.2
STATICCHECK := $(GO_TOOLS)/staticcheck-$(STATICCHECK_VERSION)/staticcheck

.PHONY: client-go-tools client-go-driver test-client-go test-client-go-package bench-client-go

test-clients: test-client-go test-client-go-package

# Go 1.21 and later fetch a newer toolchain by themselves, where the module or the linter needs one.
client-go-tools:
	scripts/need go golang-go
	@go list -f '{{context.ReleaseTags}}' runtime | grep -q 'go1\.21' || \
	    { echo "$$(go version) is too old; install a current Go, and put it on the PATH" >&2; exit 1; }

client-go-driver: client-go-tools
	go -C $(GO_CLIENT) build -o '$(GO_TOOLS)/driver' ./internal/driver

# The race detector needs a C compiler.
test-client-go: client-go-tools clients-forestall ## The Go client's lints, and its tests under the race detector
	scripts/need cc build-essential
	test -x '$(STATICCHECK)' || \
	    GOBIN="$$(dirname '$(STATICCHECK)')" go install honnef.co/go/tools/cmd/staticcheck@$(STATICCHECK_VERSION)
	! gofmt -l $(GO_CLIENT) $(GO_BENCH) | grep .
	for module in $(GO_CLIENT) $(GO_BENCH); do \
	    (cd $$module && go mod tidy -diff && go vet ./... && '$(STATICCHECK)' -checks all ./...) || exit; \
	done
	FORESTALL='$(FORESTALL)' go -C $(GO_CLIENT) test -race -count=1 .

test-client-go-package: client-go-tools clients-forestall
	scripts/need shellcheck shellcheck
	shellcheck clients/with-example-servers $(GO_CLIENT)/test-package
	clients/with-example-servers '$(FORESTALL)' $(GO_CLIENT)/test-package

bench-client-go: client-go-tools clients-forestall ## Time the Go client's lookups beside bits-and-blooms/bloom
	FORESTALL='$(FORESTALL)' go -C $(GO_BENCH) run . $(ARGS)
