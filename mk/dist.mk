# The tarball and the Debian package. To pack a binary that is built already: make dist BINARY=FILE

DEBIAN_SYSTEM := .tools/debian-system
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release/forestall

.PHONY: dist test-dist test-install test-install-deb test-install-cargo test-systemd need-packaging

test: test-dist

dist: ## Build a tarball and a Debian package, in dist/
	! command -v apt-get >/dev/null || scripts/need dh debhelper
	$(if $(BINARY),,cargo build --locked --release -p forestall)
	packaging/build '$(or $(BINARY),$(RELEASE))' dist

test-dist: need-packaging ## Pack the debug binary, and use it outside the checkout
	scripts/need shellcheck shellcheck
	shellcheck --shell=sh packaging/build packaging/debian/postinst packaging/debian/prerm packaging/debian/postrm
	shellcheck --shell=bash tests/manual/complete/tab.bash tests/systemd/*
	cargo build --locked -p forestall
	FORESTALL="$${CARGO_TARGET_DIR:-target}/debug/forestall" $(MANUAL_TESTS) tests/manual/test_packages.py

test-install: test-install-deb test-install-cargo ## Both ways to install a release build, each of which is a target too

test-install-deb: need-packaging dist ## The packages' tests on the release build or on BINARY, and lintian
	scripts/need lintian lintian
	lintian --fail-on error,warning dist/*.deb
	FORESTALL='$(or $(BINARY),$(RELEASE))' $(MANUAL_TESTS) tests/manual/test_packages.py

test-install-cargo: need-reader ## `cargo install --git` of the last commit, used outside the checkout
	$(MANUAL_TESTS) -m cargo_install tests/manual/test_packages.py

test-systemd: dist $(DEBIAN_SYSTEM)/installed ## Install, reload and upgrade the package under load, in a container that runs systemd. Needs root
	scripts/need systemd-nspawn systemd-container
	tests/systemd/boot $(DEBIAN_SYSTEM) dist/forestall_*.deb

# The release and the mirror are this machine's.
$(DEBIAN_SYSTEM)/installed:
	scripts/need debootstrap debootstrap
	rm -rf $(@D)
	mkdir -p $(@D)
	debootstrap --variant=minbase --include=ca-certificates,curl,systemd \
	    $$(apt-get indextargets --format '$$(CODENAME) $(@D) $$(REPO_URI)' 'Label: Debian' | head -n 1)
	touch $@

need-packaging: need-reader
	scripts/need dh debhelper
	scripts/need zsh zsh
	scripts/need fish fish
