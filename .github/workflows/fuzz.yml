name: Fuzz

on:
  schedule:
    - cron: "17 3 * * 1,4" # within the seven days for which an unused cache is kept
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: Swatinem/rust-cache@v2.9.2
        with:
          workspaces: rust/fuzz
      - name: Go on from the inputs that earlier runs found
        uses: actions/cache@v5
        with:
          path: rust/fuzz/corpus
          key: fuzz-corpus-${{ github.run_id }}
          restore-keys: fuzz-corpus-
      - run: cargo install --locked cargo-fuzz
      - run: make fuzz FUZZ=30
      - if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: failing-inputs
          path: rust/fuzz/artifacts
