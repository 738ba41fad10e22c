dmesh-gate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    DMESH_CONTRACTS: contracts
    GIT_DEPTH: 0  # the gate compares with the merge base
  script:
    - pip install dmesh-dagster
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - dmesh gate --base "origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
