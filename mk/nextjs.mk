# A real Next.js application behind the edge.

NEXTJS := tests/nextjs
NEXTJS_MODULES := $(NEXTJS)/node_modules/.package-lock.json

.PHONY: test-nextjs test-nextjs-deployment lint-nextjs

lint: lint-nextjs

lint-nextjs: $(NODE_MODULES)
	$(HTTP_CACHE)/node_modules/.bin/eslint --config $(HTTP_CACHE)/eslint.config.js \
	    --parser-options '{ecmaFeatures: {jsx: true}}' --ignore-pattern '**/.next/' $(NEXTJS)

test-nextjs: $(NEXTJS_MODULES) ## Next.js with login middleware: nothing leaks, and members get hits
	cargo build --locked -p forestall
	cd $(NEXTJS) && NEXT_TELEMETRY_DISABLED=1 npx --no-install next build --no-lint
	FORESTALL="$${FORESTALL:-$${CARGO_TARGET_DIR:-target}/debug/forestall}" node --test $(NEXTJS)/edge.test.js

# It builds the application twice. With FORESTALL set, it tests that binary and builds none.
test-nextjs-deployment: $(NEXTJS_MODULES) ## Next.js deployed with its routes: same answers, no guesses, nothing stale
	$(BUILD_FORESTALL)
	FORESTALL='$(FORESTALL)' node --test $(NEXTJS)/deployment.test.js

$(NEXTJS_MODULES): $(NEXTJS)/package-lock.json
	scripts/need node nodejs
	scripts/need npm npm
	cd $(NEXTJS) && npm ci --ignore-scripts --no-audit --no-fund
