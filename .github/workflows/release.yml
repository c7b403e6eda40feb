# Builds the wheels and npm tarballs for Linux and macOS. For a tag, it attaches them to a draft release.
# It publishes to no registry. This workflow has not been run yet.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  EVENKEEL_NPM_PLATFORMS: linux-x64 linux-arm64 darwin-x64 darwin-arm64
  MACOSX_DEPLOYMENT_TARGET: "11.0"

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # A binary needs the C library that it was built with, or a later one, so Linux builds use an old one.
        include:
          - { platform: linux-x64, runner: ubuntu-24.04, container: quay.io/pypa/manylinux_2_28_x86_64 }
          - { platform: linux-arm64, runner: ubuntu-24.04-arm, container: quay.io/pypa/manylinux_2_28_aarch64 }
          - { platform: darwin-x64, runner: macos-15-intel }
          - { platform: darwin-arm64, runner: macos-15 }
    name: ${{ matrix.platform }}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: dtolnay/rust-toolchain@stable
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - if: runner.os == 'macOS'
        uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - if: runner.os == 'Linux'
        run: echo /opt/python/cp312-cp312/bin >>"$GITHUB_PATH"
      - run: packages/build dist
      - name: Install the packages, and start a gateway from each
        run: |
          dist=$PWD/dist
          cd "$(mktemp -d)"
          python3 -m venv venv
          venv/bin/pip install --no-index "$dist"/*.whl
          venv/bin/evenkeel batch run --demo --limit 3 --output answers.jsonl
          venv/bin/python -c 'import evenkeel; print(evenkeel.start(demo=True).status())'
          echo '{}' >package.json
          npm install --offline "$dist"/*.tgz
          node_modules/.bin/evenkeel --version
          node --eval 'require("evenkeel").start({ demo: true }).then((gateway) => gateway.status()).then(console.log)'
      - name: Keep one copy of the tarball that all platforms share
        if: matrix.platform != 'linux-x64'
        run: rm dist/evenkeel-[0-9]*.tgz
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
