# Pushes the image and the chart to the registry that the repository variable REGISTRY names, and publishes the
# command line.
name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: write, packages: write}
jobs:
  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal && rustup override set 1.95
      - run: pip install cargo-zigbuild ziglang
      - run: deploy/build-image
      - name: Push
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}
          skopeo login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          skopeo copy --all oci-archive:target/image/clusterhub.tar "docker://$image:$version"
          sed -i "s|repository: clusterhub|repository: $image|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --app-version "$version"
          helm push "clusterhub-$version.tgz" "oci://$image/charts"
      - run: for platform in amd64 arm64; do cp "target/image/$platform/clusterhub" "clusterhub-linux-$platform"; done
      - uses: actions/upload-artifact@v4
        with: {name: linux, path: clusterhub-linux-*}
  macos:
    runs-on: macos-14
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --target x86_64-apple-darwin && rustup override set 1.95
      - run: |
          cargo build --release --locked --package clusterhub --target aarch64-apple-darwin --target x86_64-apple-darwin
          cp target/aarch64-apple-darwin/release/clusterhub clusterhub-darwin-arm64
          cp target/x86_64-apple-darwin/release/clusterhub clusterhub-darwin-amd64
          ./clusterhub-darwin-arm64 --version
      - uses: actions/upload-artifact@v4
        with: {name: macos, path: clusterhub-darwin-*}
  publish:
    needs: [image, macos]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - run: sha256sum clusterhub-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --notes "See CHANGELOG.md." clusterhub-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
