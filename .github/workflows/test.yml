name: Test
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: test
      - run: sudo apt-get update && sudo apt-get install --yes busybox
      - run: .ci/run
  bundle:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        target: [posix, fpga]
        recipe: [reference, reference-service]
    env:
      TARGET: ${{ matrix.target }}
      RECIPE: ${{ matrix.recipe }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          cache: ${{ matrix.recipe }}-${{ matrix.target }}
      - run: ./inv release --recipe "$RECIPE" --target "$TARGET"
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.recipe }}-${{ matrix.target }}
          path: .tsipkg/**/logs/
          include-hidden-files: true
