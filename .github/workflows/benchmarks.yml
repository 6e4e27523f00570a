name: Benchmarks

# tests.yml calls this once it has built the wheel.
on:
  workflow_call:

permissions:
  contents: read

jobs:
  floors:
    runs-on: ubuntu-24.04
    env:
      WHEEL: dist/*.whl
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v8
        with:
          name: wheel
          path: dist
      - run: sudo apt-get update && sudo apt-get install --yes rhash
      - name: Race the peers, on as many cores as the floors were recorded on
        run: |
          make install
          # Of four processors, neighbours may be threads of one core.
          taskset --cpu-list "0,$(($(nproc) / 2))" make bench-ci
      - if: always() && hashFiles('build/bench-ci.md') != ''
        run: cat build/bench-ci.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: bench-ci
          path: build/bench-ci.*
