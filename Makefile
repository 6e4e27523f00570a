# Each target sets up what it needs in .venv. The machine supplies Python 3.10+, Rust 1.89+ and cc.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
CONDA ?= micromamba
SERVICES := $(abspath build/services)
CONFINED := PATH="$$PATH:$(SERVICES)/bin" tests/services/confined
TORCH_TESTS := $(patsubst %,tests/services/test_%.py,torch accelerate lightning manual_on_torch)
export PYO3_PYTHON := $(BIN)/python

.PHONY: install demo test-rust test-python test test-arm services test-services test-hub
.PHONY: lint lint-python lint-rust docs check dist test-dist bench bench-ci fuzz clean

$(VENV)/.tools: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1' 'maturin>=1.9.4,<2'
	touch $@

$(VENV)/.group-%: $(VENV)/.tools
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/.installed: $(VENV)/.tools Cargo.toml Cargo.lock $(shell find rust -name fuzz -prune -o -name '*.rs' -print -o -name Cargo.toml -print)
	env -u CONDA_PREFIX VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --release
	rm -f $(VENV)/.wheel-*
	touch $@

# The reference consumer of `export --format b3sum`, and a benchmark's peer.
$(VENV)/bin/b3sum: | $(VENV)/.tools
	cargo install --quiet --locked --root $(VENV) b3sum --version '^1.8'

# WHEEL='dist/*.whl' makes every target use that wheel in place of compiling the extension.
ifdef WHEEL
ifneq ($(words $(wildcard $(WHEEL))),1)
$(error WHEEL=$(WHEEL) must match exactly one file)
endif
WHEEL_STAMP := $(VENV)/.wheel-$(firstword $(shell cksum $(WHEEL)))

# pip keeps what is installed if it has the wheel's version, so that goes first.
$(WHEEL_STAMP): $(VENV)/.tools
	rm -f $(VENV)/.installed $(VENV)/.wheel-*
	$(BIN)/python -m pip uninstall --quiet --quiet --yes shardflow
	$(BIN)/python -m pip install --quiet $(WHEEL)
	touch $@

install: $(WHEEL_STAMP)
else
# An editable install has no bytecode, and where Python may not write any, each command is slower.
install: $(VENV)/.installed
	@$(BIN)/python -m compileall -q python
endif

demo: install
	$(BIN)/shardflow index examples/data -o build/demo/manifest.json
	$(BIN)/shardflow inspect --manifest build/demo/manifest.json --format markdown
	$(BIN)/shardflow verify --manifest build/demo/manifest.json
	$(BIN)/shardflow plan --manifest build/demo/manifest.json --seed 42 --worker-count 2 --format markdown

test-rust:
	cargo test --locked --workspace --exclude shardflow-python

test-python: install $(VENV)/.group-test $(VENV)/bin/b3sum
	$(BIN)/pytest

test: test-rust test-python

# It needs Debian's qemu-user and gcc-aarch64-linux-gnu. Rust's library for Arm comes from conda-forge.
ARM := aarch64-unknown-linux-gnu
build/arm/bin/cargo:
	$(CONDA) create --yes --quiet --prefix $(abspath build/arm) --override-channels --channel conda-forge \
		rust=1.94 rust-std-$(ARM)=1.94

test-arm: build/arm/bin/cargo
	PATH="$(abspath build/arm/bin):$$PATH" cargo test --locked --package shardflow-sha256 --target $(ARM) \
		--target-dir build/arm/target --config 'target.$(ARM).linker="aarch64-linux-gnu-gcc"' \
		--config 'target.$(ARM).runner="qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu"'

# MinIO, PyTorch and the rest come from conda-forge, in an environment whose Python also sees all that .venv has.
$(SERVICES)/.ready: tests/services/packages.txt | $(VENV)/.tools
	@command -v $(CONDA) >/dev/null || { echo 'install micromamba, or set CONDA=conda' >&2; exit 1; }
	rm -rf $(SERVICES)
	$(CONDA) create --yes --quiet --prefix $(SERVICES) --override-channels --channel conda-forge \
		"python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')" $$(cat $<)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$($(SERVICES)/bin/python -c 'import site; print(site.getsitepackages()[0])')/project.pth"
	touch $@

services: $(SERVICES)/.ready

# A wheel would load the system's libstdc++, which may be too old for PyTorch, unless told of another.
# Transformers brings its own huggingface_hub, which the pytest plugin of .venv's does not fit.
test-services: install $(VENV)/.group-services $(SERVICES)/.ready
	$(CONFINED) $(BIN)/pytest tests/services $(addprefix --ignore=,$(TORCH_TESTS))
	$(CONFINED) env LD_LIBRARY_PATH=$(SERVICES)/lib PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(SERVICES)/bin/python -m pytest $(TORCH_TESTS)

# It downloads a tokenizer from the Hugging Face Hub.
test-hub: install $(VENV)/.group-examples
	$(BIN)/pytest tests/hub

lint: lint-python lint-rust

lint-python: install $(VENV)/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest shardflow_native --allowlist tests/stubtest-allowlist.txt
	$(BIN)/lint-imports

lint-rust: $(VENV)/.tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --manifest-path rust/fuzz/Cargo.toml --check
	cargo clippy --manifest-path rust/fuzz/Cargo.toml --target-dir target --no-default-features -- -D warnings

docs: install $(VENV)/.group-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict --site-dir $(abspath build/site)

check: lint docs test

dist: $(VENV)/.tools
	rm -rf dist
	$(BIN)/maturin sdist --out dist
	$(BIN)/maturin build --release --out dist

test-dist: $(if $(WHEEL),,dist)
	PYTHON=$(PYTHON) tests/installed/run $(or $(WHEEL),dist/*.whl)

# A peer of the benchmarks. It runs on the services' PyTorch, so pip is not to fetch another.
build/litdata/.ready: | $(VENV)/.tools
	$(BIN)/python -m pip install --quiet --upgrade --target $(@D) --no-deps 'litdata==0.2.78' tifffile obstore boto3 s3transfer
	touch $@

# BENCH='-k zstd' runs a part.
bench: install $(VENV)/.group-bench $(VENV)/bin/b3sum $(SERVICES)/.ready build/litdata/.ready
	cargo install --quiet --locked --force --root build --path rust/sha256 --example rates
	$(CONFINED) $(BIN)/pytest benches --benchmark-columns=median,min,max,rounds --benchmark-json=build/bench.json $(BENCH)

bench-ci: install $(VENV)/.group-bench-ci
	mkdir -p build
	rm -f build/bench-ci.json build/bench-ci.md
	$(BIN)/pytest benches/ci --quiet --benchmark-quiet --benchmark-json=build/bench-ci.json
	$(BIN)/python benches/ci/judge.py build/bench-ci.json build/bench-ci.md

# Needs `cargo install --locked cargo-fuzz` and a C++ compiler. FUZZ='60 tar csv' sets seconds and targets.
FUZZ ?= 300
fuzz:
	rust/fuzz/run $(FUZZ)

clean:
	rm -rf $(VENV) build dist target rust/fuzz/target python/shardflow_native/*.so
