team: billing
description: Subscriptions, from the payment provider.
sources:
  subscriptions: {path: ../sample_data.py, function: subscriptions}
products:
  subscriptions_v1: {from: subscriptions, schedule: "0 * * * *"}
