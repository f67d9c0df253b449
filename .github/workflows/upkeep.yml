name: Upkeep
on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  patch:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - name: Patch drift
        run: ./inv apply-patch regenerate-patch --check
      # The reference stack's upstream is a plain folder. A recipe that pins a git upstream sets
      # this repository variable to the branch that it follows.
      - name: Sync forecast
        if: vars.UPSTREAM_REV != ''
        run: ./inv sync --to "$REV" --dry-run
        env:
          REV: ${{ vars.UPSTREAM_REV }}
