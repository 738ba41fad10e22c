team: workflows
description: How customers use the workflow engine.
sources:
  engine: {path: ../sample_data.py, function: workflow_runs}
products:
  runs_v1: {from: engine, schedule: "0 * * * *"}
