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
  pods:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: pip install cargo-zigbuild ziglang && sudo apt-get install -y busybox-static
      - run: tests/pods/images
      - name: Start kind, with an address that its pods can reach too
        run: |
          kind create cluster
          for image in released current tools; do
            docker exec -i kind-control-plane ctr --namespace k8s.io images import \
              --index-name "localhost/$image:test" - <"target/pods/images/$image.tar"
          done
          address=$(docker inspect --format '{{.NetworkSettings.Networks.kind.IPAddress}}' kind-control-plane)
          kubectl config set-cluster kind-kind --server "https://$address:6443"
      - run: tests/pods/checks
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
