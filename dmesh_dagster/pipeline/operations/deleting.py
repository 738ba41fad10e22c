from dmesh_dagster.pipeline.operations.deletion import *  # noqa: F403
