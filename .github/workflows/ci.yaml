name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian, since Ubuntu ships chromium only as a snap.
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - name: Install system packages
        run: |
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium docker-registry python3-venv
          rustup component add clippy rustfmt
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - uses: Swatinem/rust-cache@v2
      - run: .ci/run

  release:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" Cargo.toml
          grep -Fx "version: $version" deploy/chart/Chart.yaml
          grep -Fx "appVersion: $version" deploy/chart/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"
      - name: Build and push the image
        run: |
          docker build --tag "$IMAGE:$VERSION" .
          docker run --rm --entrypoint ./cluster-autoscaler "$IMAGE:$VERSION" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$IMAGE:$VERSION"
      - name: Publish the binary, the chart and the manifests
        run: |
          mkdir dist
          docker cp "$(docker create "$IMAGE:$VERSION"):/usr/local/bin/concertina" dist/concertina-linux-amd64
          sed -i "s|registry.example.com/concertina|$IMAGE|" deploy/chart/values.yaml deploy/concertina.yaml deploy/kops/addon.yaml
          helm package deploy/chart --destination dist
          cp deploy/concertina.yaml dist/
          cp deploy/kops/addon.yaml dist/kops-addon.yaml
          (cd dist && sha256sum -- * > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
