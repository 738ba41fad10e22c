name: dmesh

on:
  pull_request:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      DMESH_CONTRACTS: contracts
      # git+https://HOST/PATH@COMMIT, or the path of a wheel. A bare name could be a stranger's package.
      INSTALL_FROM: ""
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the gate compares with the merge base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "${INSTALL_FROM:?must say where dmesh is. Set it in this file.}"
      - run: dmesh gate --base "origin/$GITHUB_BASE_REF" --format github
      - if: ${{ !cancelled() }}
        run: dmesh gate --base "origin/$GITHUB_BASE_REF" --format markdown >> "$GITHUB_STEP_SUMMARY"
