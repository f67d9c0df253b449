name: Set up
description: Python, and tsipkg's cache of toolchains and compiled objects
inputs:
  cache:
    description: Names the cache. Leave it empty to start from nothing.
    default: ""
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - if: inputs.cache != ''
      uses: actions/cache@v4
      with:
        path: ~/.cache/tsipkg
        key: ${{ inputs.cache }}-${{ hashFiles('toolchains/*') }}-${{ github.sha }}
        restore-keys: ${{ inputs.cache }}-${{ hashFiles('toolchains/*') }}-
