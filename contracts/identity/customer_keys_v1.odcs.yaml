apiVersion: v3.2.0
kind: DataContract
id: identity.customer_keys
name: Customer keys
version: 1.0.0
status: active
domain: identity
team: {name: data-platform}
support:
  - {channel: "#data-platform", tool: slack, url: "https://chat.example.com/data-platform"}
description:
  purpose: Maps each system's own key for a customer to the canonical customer_id.
  usage: Join on the key that you have. Never match customers by email.
  limitations: About 2% of legacy accounts predate the CRM and cannot be mapped.
schema:
  - name: customer_keys
    dataGranularityDescription: One row per customer, with each key that it is known by.
    properties:
      - name: customer_id
        description: The canonical id of a customer.
        logicalType: string
        logicalTypeOptions: {format: uuid}
        primaryKey: true
        relationships:
          - to: ../customers/customers_v1.odcs.yaml#/schema/customers/properties/customer_id
      - name: billing_account
        description: The payment provider's reference.
        logicalType: string
        unique: true
      - name: legacy_account_id
        description: The number from before the CRM. Null if the customer has none.
        logicalType: integer
        unique: true
slaProperties:
  - {property: coverage, value: 95, unit: percent}
  - {property: latency, value: 6, unit: h}
  - {property: correctness, value: 0.1, unit: percent}
  - {property: availability, value: 99.9, unit: percent}
  - {property: retention, value: 7, unit: y}
customProperties:
  - property: exampleQuery
    value: >-
      select customer_id, count(*) as runs
      from workflows.runs_v1 join identity.customer_keys_v1 using (legacy_account_id)
      group by customer_id
