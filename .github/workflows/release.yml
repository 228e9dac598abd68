name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The runner's glibc is the oldest that the archives will run on.
        include:
          - { architecture: amd64, runner: ubuntu-22.04, flags: "" }
          - { architecture: arm64, runner: ubuntu-22.04-arm, flags: --no-chart }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Check that the tag names this version
        run: test "v$(cargo pkgid --package nth-agent | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"
      # The chart and the manifests are the same for both, and helm is pinned for amd64 only.
      - run: cargo xtask dist --image "${IMAGE:-nth}" ${{ matrix.flags }}
        env:
          IMAGE: ${{ vars.IMAGE_REPOSITORY }}
      - name: Start both modes from the image
        run: |
          docker load --input target/dist/*.oci.tar
          for queue in false true; do
            docker run --rm --network none --env "ENABLE_SQS_TERMINATION_DRAINING=$queue" \
              "nth:${GITHUB_REF_NAME#v}" --version
          done
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: target/dist
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - run: sha256sum --check --strict ./*.sha256
      - name: Check that the chart would not overwrite the image
        env:
          IMAGE: ${{ vars.IMAGE_REPOSITORY }}
          CHARTS: ${{ vars.CHART_REPOSITORY }}
        run: test "$CHARTS/nth" != "$IMAGE"
      - name: Push one image for both architectures
        if: vars.IMAGE_REPOSITORY != ''
        env:
          IMAGE: ${{ vars.IMAGE_REPOSITORY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version="${GITHUB_REF_NAME#v}"
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          for architecture in amd64 arm64; do
            skopeo copy "oci-archive:nth-$version-linux-$architecture.oci.tar" \
              "docker://$IMAGE:$version-$architecture"
          done
          docker buildx imagetools create --tag "$IMAGE:$version" \
            "$IMAGE:$version-amd64" "$IMAGE:$version-arm64"
      - name: Push the chart
        if: vars.CHART_REPOSITORY != ''
        env:
          CHARTS: ${{ vars.CHART_REPOSITORY }}
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          helm registry login "${CHARTS%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm push "nth-${GITHUB_REF_NAME#v}.tgz" "oci://$CHARTS"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./nth-*
