team: data-platform
description: Bridges between the keys that different systems use for one thing.
sources:
  key_registry: {path: ../sample_data.py, function: customer_keys}
products:
  customer_keys_v1: {from: key_registry, schedule: "0 * * * *"}
