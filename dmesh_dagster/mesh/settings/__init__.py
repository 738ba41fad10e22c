"""The keys of mesh.yaml, teams/*.yaml and domain.yaml."""
