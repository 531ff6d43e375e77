# `make help` lists the targets. Each installs the Debian packages that it lacks.

PREFIX ?= /usr/local
CARGO ?= cargo
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
UWARP := $(RELEASE)/uwarp

# The bindgen in rdma-sys fails with newer versions of libclang.
export LIBCLANG_PATH ?= /usr/lib/llvm-14/lib
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

demo-packages := iproute2 ibverbs-utils perftest rdmacm-utils
binding-packages := libclang-14-dev libibverbs-dev librdmacm-dev pkg-config
guest-packages := busybox-static cpio ethtool kmod libelf1 qemu-system-x86 xz-utils
program-packages := fio g++ libfabric-bin libgloo-dev libucx-dev python3-pyverbs qperf ucx-utils
program-packages += iperf3 libiscsi-dev libjemalloc2 libtcmalloc-minimal4 socat tgt
test-packages := $(demo-packages) $(binding-packages) $(guest-packages) $(program-packages) \
	git iputils-ping man-db nftables tshark wireguard-tools

sudo := $(if $(filter 0,$(shell id -u)),,sudo -E)
# Cargo compiles as the user, and starts each test or benchmark as root.
as-root := $(if $(sudo),--config 'target."cfg(all())".runner="sudo -E env PATH=$(PATH)"')

# $(call need,PACKAGES)
need = @missing=$$(for package in $1; do \
		dpkg-query -Wf '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || echo $$package; \
	done); \
	if [ -z "$$missing" ]; then :; \
	elif ! command -v apt-get >/dev/null; then echo "No apt here: assuming you have" $$missing; \
	else echo Installing $$missing; export DEBIAN_FRONTEND=noninteractive; \
		$(sudo) apt-get -qq update; \
		$(sudo) apt-get -qq --no-install-recommends install $$missing >/dev/null; \
	fi

.PHONY: build demo test interop bench microbench soak simulate fuzz lint install uninstall deb help toolchain guest conda
.NOTPARALLEL:

build: toolchain ## Build target/release/uwarp and its two libraries
	$(CARGO) build --release --locked

demo: build ## Run stock RDMA programs through a change of route
	$(call need,$(demo-packages))
	$(UWARP) demo

conda-client := $(shell PATH='$(PATH)' bash -c 'type -P micromamba mamba conda')
test: build guest $(if $(conda-client),conda) ## Run every test
	tests/run $(CARGO) test $(as-root) --locked --workspace

interop: build guest ## Run only the tests against kernel siw
	$(CARGO) test $(as-root) --locked --workspace --test interop

bench: build ## Measure uwarp beside its peers; ONLY=race,loss picks sections, and ONLY=--help tells more
	$(call need,$(test-packages))
	$(CARGO) run $(as-root) --locked -p uwarp-benches -- --output $(RELEASE)/../bench $(ONLY)

microbench: build ## Run the criterion benchmarks of the parts
	$(call need,$(demo-packages) $(binding-packages))
	$(CARGO) bench $(as-root) --locked --workspace --exclude uwarp-fuzz --bench '*'

soak: simulate build ## Run the long tests, which `make test` leaves out
	$(call need,$(test-packages) mmdebstrap valgrind)
	$(call need,ceph-common ceph-mon ceph-osd default-jdk-headless golang-go)
	$(CARGO) test $(as-root) --locked --workspace -- --ignored soak --skip simulator

SEEDS ?= 100000
FIRST_SEED ?= 0
simulate: toolchain ## Run the simulator on SEEDS seeds from FIRST_SEED; a lone seed is traced
	SEEDS=$(SEEDS) FIRST_SEED=$(FIRST_SEED) \
		$(CARGO) test --locked --profile soak -p uwarp-engine --lib -- --ignored --nocapture soak

FUZZ_SECONDS ?= 600
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/targets/*.rs)))
fuzz: toolchain ## Fuzz each of FUZZ_TARGETS for FUZZ_SECONDS
	$(call need,g++)
	CARGO=$(CARGO) tests/fuzz/run $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: toolchain ## Check formatting, and run clippy with warnings denied
	$(call need,$(binding-packages))
	@$(CARGO) fmt --version >/dev/null 2>&1 || rustup component add rustfmt
	@$(CARGO) clippy --version >/dev/null 2>&1 || rustup component add clippy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

# Under sudo, root installs what the user has built: it may have no Rust of its own.
install: $(if $(SUDO_USER),,build) ## Install under $(DESTDIR)$(PREFIX)
	$(UWARP) install "$(DESTDIR)$(PREFIX)"

uninstall: ## Remove what `make install` put there
	cd "$(DESTDIR)$(PREFIX)" && rm -rf lib/uwarp bin/uwarp share/man/man1/uwarp.1 \
		share/bash-completion/completions/uwarp share/fish/vendor_completions.d/uwarp.fish \
		share/zsh/site-functions/_uwarp

deb: build ## Build a Debian package in target/release
	@provider/cli/make-deb $(UWARP) "$(or $(DEB_DIR),$(RELEASE))"

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 12

toolchain:
	@command -v cc >/dev/null || $(MAKE) --no-print-directory linker
	@command -v $(CARGO) >/dev/null || \
		{ echo "uwarp needs Rust 1.95 or later: install it from https://rustup.rs" >&2; exit 1; }

.PHONY: linker
linker:
	$(call need,gcc libc6-dev)

guest:
	$(call need,$(test-packages))
	@tests/guest/build >/dev/null

conda:
	@tests/conda/install >/dev/null
