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
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # the gate compares with the merge base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install dmesh-dagster
      - run: dmesh gate --base "origin/$GITHUB_BASE_REF" --format github
      - if: ${{ !cancelled() }}
        run: dmesh gate --base "origin/$GITHUB_BASE_REF" --format markdown >> "$GITHUB_STEP_SUMMARY"
