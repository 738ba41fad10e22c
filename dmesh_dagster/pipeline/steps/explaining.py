from dmesh_dagster.pipeline.steps.transform_errors import *  # noqa: F403
