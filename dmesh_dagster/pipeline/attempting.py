from dmesh_dagster.pipeline.attempt import *  # noqa: F403
