"""ODCS files to one frozen, normalised model. Nothing else reads raw ODCS."""
