# Builds the sdist and both wheels, and tries the wheels in a new environment. For a tag such as v0.1.0 it then publishes
# them, through PyPI's trusted publishing. Both projects there, attnjit and attnjit-amd, must name this workflow.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: scripts/wheel
      - run: scripts/wheel amd
      - run: pipx run build --sdist
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test -e "dist/attnjit-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Try the wheels, with nothing else on the PATH
        working-directory: ${{ runner.temp }}
        run: |
          python -m venv env
          env/bin/pip install --no-index --only-binary :all: --find-links "$GITHUB_WORKSPACE/dist" 'attnjit[amd]'
          PATH=$PWD/env/bin attnjit check --causal --keys 256 --pass backward
          PATH=$PWD/env/bin attnjit dump --target gfx950 --emit isa -o gfx950.s
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
