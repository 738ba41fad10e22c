dmesh-gate:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    DMESH_CONTRACTS: contracts
    # git+https://HOST/PATH@COMMIT, or the path of a wheel. A bare name could be a stranger's package.
    INSTALL_FROM: ""
    GIT_DEPTH: 0  # the gate compares with the merge base
  script:
    - pip install "${INSTALL_FROM:?must say where dmesh is. Set it in this file.}"
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - dmesh gate --base "origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
