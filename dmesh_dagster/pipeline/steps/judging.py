from dmesh_dagster.pipeline.steps.validate import *  # noqa: F403
