name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal -c clippy -c rustfmt && rustup override set 1.95
      - run: bash .ci/run
  # Apart from .ci/run, since it needs the internet and a new advisory can fail a tree that has not changed.
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal && rustup override set 1.95
      - run: micromamba create -y -q -p "$RUNNER_TEMP/tools" -c conda-forge cargo-deny
      - run: PATH="$RUNNER_TEMP/tools/bin:$PATH" cargo deny check advisories
