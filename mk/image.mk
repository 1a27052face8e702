# The container image, the Kubernetes manifests and the configuration's JSON Schema.
# To pack a binary that is built already: make image BINARY=FILE

IMAGE_TOOLS := .tools/image
IMAGE_CODE := tests/containers tests/schema
# They share the manual's reader of pages.
IMAGE_TESTS := FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" PYTHONPATH=tests/manual \
    $(IMAGE_TOOLS)/bin/python -B -m pytest --quiet --tb=short -p no:cacheprovider

.PHONY: image test-image test-schema lint-image need-image

test: test-schema

image: need-image ## Build a container image, in dist/; CA_BUNDLE=FILE sets the roots that it trusts
	$(if $(BINARY),,cargo build --locked --release -p forestall)
	python3 packaging/image/build.py '$(or $(BINARY),$(RELEASE))' dist \
	    $(if $(CA_BUNDLE),--ca-bundle '$(CA_BUNDLE)')

test-image: lint-image need-image need-nats ## As root: pack the debug binary, and run it as a pod would
	scripts/need skopeo skopeo
	scripts/need umoci umoci
	scripts/need podman podman
	scripts/need /usr/share/containers/seccomp.json golang-github-containers-common
	scripts/need unshare util-linux
	scripts/need mount mount
	cargo build --locked -p forestall
	cargo fetch --locked
	$(WITH_NATS) unshare --net --mount --pid --mount-proc --kill-child \
	    env $(IMAGE_TESTS) tests/containers $(ARGS)

test-schema: $(IMAGE_TOOLS)/installed ## Validate every example and documented configuration by the JSON Schema
	cargo build --locked -p forestall
	$(IMAGE_TESTS) tests/schema $(ARGS)

lint-image: $(IMAGE_TOOLS)/installed
	$(IMAGE_TOOLS)/bin/ruff check --no-cache --config tests/manual/pyproject.toml $(IMAGE_CODE)
	$(IMAGE_TOOLS)/bin/ruff format --no-cache --config tests/manual/pyproject.toml --check $(IMAGE_CODE)
	MYPYPATH=tests/manual $(IMAGE_TOOLS)/bin/mypy --strict --cache-dir $(IMAGE_TOOLS)/cache $(IMAGE_CODE)

need-image:
	scripts/need python3 python3
	scripts/need strip binutils
	$(if $(CA_BUNDLE),,scripts/need /usr/share/ca-certificates/mozilla ca-certificates)

$(IMAGE_TOOLS)/installed: mk/image.mk
	scripts/need python3 python3
	python3 -c 'import ensurepip' || scripts/need /usr/share/doc/python3-venv python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check \
	    'jsonschema==4.*' 'kubernetes-validate==1.37.0' 'markdown-it-py==4.*' 'mypy==2.5.0' \
	    'pyseccomp==0.1.*' 'pytest==9.2.0' 'PyYAML==6.*' 'ruff==0.17.8' 'taplo==0.9.3' \
	    'types-jsonschema==4.*' 'types-PyYAML==6.*'
	touch $@
