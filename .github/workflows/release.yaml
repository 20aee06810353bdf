# Pushes the image and the chart to the registry that the repository variable REGISTRY names.
name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read, packages: write}
jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build and push
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=${REGISTRY:?set the repository variable REGISTRY}/${GITHUB_REPOSITORY,,}
          docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker build -f deploy/Dockerfile -t "$image:$version" .
          docker push "$image:$version"
          sed -i "s|repository: clusterhub|repository: $image|" deploy/chart/values.yaml
          helm package deploy/chart --version "$version" --app-version "$version"
          helm push "clusterhub-$version.tgz" "oci://$image/charts"
