name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The rigs need Debian 12 and root. The stage engineless is `make test` and then the slow tests, with no Docker daemon.
  hosted:
    runs-on: ubuntu-24.04
    container:
      image: golang:1.26-bookworm
      options: --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # rigs/release builds the last release from the history
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: git config --global --add safe.directory "$PWD"
      - run: .ci/run lint cross engineless v2 vm

  # The rigs for Docker and Kubernetes need cgroup v1, which GitHub's runners lack. This runs every
  # stage on the runner whose label is in the variable CGROUP_V1_RUNNER, and never for a pull request.
  all:
    if: vars.CGROUP_V1_RUNNER != '' && github.event_name == 'push'
    runs-on: ${{ vars.CGROUP_V1_RUNNER }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # rigs/release builds the last release from the history
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: sudo env "PATH=$PATH" .ci/run
