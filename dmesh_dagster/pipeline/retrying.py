from dmesh_dagster.pipeline.retries import *  # noqa: F403
