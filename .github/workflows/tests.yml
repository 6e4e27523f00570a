name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # The extension uses Python's stable ABI, so this one wheel serves every job below.
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2.9.2
      - run: make dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error

  rust:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2.9.2
      - run: make test-rust

  lint:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2.9.2
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - run: make lint WHEEL='dist/*.whl'

  docs:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - run: make docs WHEEL='dist/*.whl'
      - uses: actions/upload-artifact@v7
        with:
          name: site
          path: build/site
          if-no-files-found: error

  test:
    needs: wheel
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - run: make demo test-python test-dist WHEEL='dist/*.whl'

  services:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - run: tests/services/install-programs
      - name: Allow the namespaces that keep the tests on loopback
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-services WHEEL='dist/*.whl' CONDA="$CONDA/bin/conda"

  action:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - id: wheel
        run: echo "path=$(realpath dist/*.whl)" >> "$GITHUB_OUTPUT"
      - uses: ./
        with:
          manifest: examples/manifest.json
          paths: examples/data
          wheel: ${{ steps.wheel.outputs.path }}

  benchmarks:
    needs: wheel
    uses: ./.github/workflows/benchmarks.yml
