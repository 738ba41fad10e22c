"""The steps of a load. `pipeline.publish` puts them in order."""
