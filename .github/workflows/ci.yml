name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/set-up
      - run: bash .ci/run
        env:
          ARCHDIFF_TEST_REQUIRE_DOCKER: "1"
          ARCHDIFF_TEST_REQUIRE_PODMAN: "1"
