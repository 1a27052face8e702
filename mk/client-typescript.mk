# The TypeScript client.

TS := clients/typescript
TS_MODULES := $(TS)/node_modules/.package-lock.json
TS_BUILT := $(TS)/build/built
TS_BIN := $(abspath $(TS))/node_modules/.bin
TS_DRIVER := .tools/clients/typescript/driver
TS_BENCH := bench/clients/typescript

.PHONY: client-typescript-driver test-client-typescript test-client-typescript-package bench-client-typescript

test-clients: test-client-typescript test-client-typescript-package

client-typescript-driver: $(TS_BUILT)
	@mkdir -p $(dir $(TS_DRIVER))
	@printf '#!/bin/sh\nexec node "%s" "$$@"\n' '$(abspath $(TS))/build/test/driver.js' >$(TS_DRIVER)
	@chmod +x $(TS_DRIVER)

test-client-typescript: $(TS_BUILT) clients-forestall ## The TypeScript client's lints and tests, in Node and Chromium
	scripts/need "$${CHROMIUM:-chromium}" chromium
	cd $(TS) && $(TS_BIN)/eslint .
	cd $(TS_BENCH) && $(TS_BIN)/eslint --config $(abspath $(TS))/eslint.config.js .
	FORESTALL=$(FORESTALL) node --test --test-reporter=spec --test-concurrency=2 $(TS)/build/test/*.test.js

test-client-typescript-package: $(TS_BUILT) clients-forestall ## Install the npm package into an empty project, and run its README
	FORESTALL=$(FORESTALL) node --test --test-reporter=spec $(TS)/build/test/package.js

bench-client-typescript: $(TS_BUILT) $(TS_BENCH)/node_modules/.package-lock.json ## Time TypeScript lookups beside bloom-filters and bloomfilter
	node $(TS_BENCH)/lookups.js $(ARGS)

# This is the type check too.
$(TS_BUILT): $(TS_MODULES) $(TS)/tsconfig.json $(shell find $(TS)/src $(TS)/test)
	rm -rf $(@D)
	$(TS_BIN)/tsc -p $(TS)
	touch $@

$(TS_MODULES) $(TS_BENCH)/node_modules/.package-lock.json: %/node_modules/.package-lock.json: %/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $* && npm ci --ignore-scripts --no-audit --no-fund
